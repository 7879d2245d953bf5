#pragma once

#include "anygrid/backend/backend.hpp"
#include "throttle.hpp"

/// The operations of Backend, which documents them, on float32.
///
/// Only kernels/ is compiled for a particular processor. It uses no strings, containers or
/// formatting: the linker keeps one copy of each inline function, and a copy from there would put
/// new instructions into code that must run on any login node.
namespace anygrid::cpu {

/// The threads of an operation and their work space.
struct Team {
  int threads = 1;
  Tensor own;     ///< [threads, floats_per_thread()]
  Tensor shared;  ///< [1, shared_floats()]
  mutable Throttle throttle;
};

/// Of kernels/: the instruction sets that it needs, as /proc/cpuinfo spells them, and so on.
struct Target {
  const char* features;
  const char* products;  ///< What multiplies matrices.
  int lanes;
};
extern const Target kTarget;

void zero(const Team& team, Tensor out);
void copy(const Team& team, Tensor out, Tensor in);
void add(const Team& team, Tensor out, Tensor a, Tensor b);
void fold(const Team& team, Tensor out, Tensor terms, Write write);
void add_bias(const Team& team, Tensor x, Tensor bias);
void matmul(const Team& team, Tensor out, Operand a, Operand b, Write write);

void embed(const Team& team, Tensor out, Tensor table, Tensor tokens, Range vocabulary);
void embed_backward(const Team& team, Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                    Index skipped_token);
void rms_norm(const Team& team, Tensor out, Tensor x, const Norm& norm);
void add_rms_norm(const Team& team, Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm);
void rms_norm_backward(const Team& team, Tensor dx, Write write_dx, Tensor dweight,
                       Write write_dweight, Tensor dy, Tensor x, const Norm& norm);
void rope(const Team& team, Tensor x, Tensor positions, Tensor angles, bool inverse);
void attention(const Team& team, const Attention& attention);
void attention_backward(const Team& team, Tensor dqkv, Tensor dout, const Attention& attention);
void swiglu(const Team& team, Tensor out, Tensor gate_up);
void swiglu_backward(const Team& team, Tensor gate_up, Tensor dout);

void head_statistics(const Team& team, Tensor statistics, const HeadSlice& slice);
void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels, float z_loss);
void head_backward(const Team& team, Tensor dx, Tensor dweight, Write write_dweight,
                   const HeadSlice& slice, Tensor log_sums, float z_loss);

void add_squares(const Team& team, Tensor total, Tensor x);
void bin_squares(const Team& team, Tensor bins, Tensor x);
void adamw(const Team& team, const AdamTensors& tensors, const AdamStep& step);
void add_checksum(const Team& team, Tensor result, Tensor values, Index first, Index row_length);

}  // namespace anygrid::cpu
