#pragma once

#include "anygrid/backend/backend.hpp"
#include "throttle.hpp"

/// The operations of Backend, which documents them, on float32.
///
/// kernels/ is compiled once for each level of the instruction set. Each copy shows the linker only
/// its table, so code outside that folder calls these functions through choose_kernels().
namespace anygrid::cpu {

/// The threads of an operation and their work space.
struct Team {
  int threads = 1;
  Tensor own;     ///< [threads, floats_per_thread()]
  Tensor shared;  ///< [1, shared_floats()]
  mutable Throttle throttle;
};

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

void route(const Team& team, const Routing& routing);
void route_backward(const Team& team, const Routing& routing, Tensor dots,
                    const BalanceLoss& balance);
void gather_rows(const Team& team, Tensor out, Tensor in, Tensor picks, Tensor weights);
void dot_rows(const Team& team, Tensor out, Tensor a, Tensor b);

void head_statistics(const Team& team, Tensor statistics, const HeadSlice& slice);
void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels, float z_loss);
void head_backward(const Team& team, Tensor dx, Tensor dweight, Write write_dweight,
                   const HeadSlice& slice, Tensor log_sums, float z_loss);

void add_squares(const Team& team, Tensor total, Tensor x);
void bin_squares(const Team& team, Tensor bins, Tensor x);
void adamw(const Team& team, const AdamTensors& tensors, const AdamStep& step);
void add_checksum(const Team& team, Tensor result, Tensor values, Index first, Index row_length);

// Loops that go as fast as the processor can, and that share nothing with the operations.

/// A millisecond or two of multiply-adds in each thread's registers. Returns the FLOPs.
double probe_arithmetic(int threads);

/// Reads and writes each element of a float32 vector once. Returns the bytes moved.
double probe_memory(int threads, Tensor values);

/// One copy of kernels/. It is constant data, which any processor can read.
struct Kernels {
  const char* features;  ///< The instruction sets that it needs, as /proc/cpuinfo spells them.
  const char* products;  ///< What multiplies matrices.
  int lanes;
  bool has_fma;
  bool has_fast_math;
  decltype(&cpu::zero) zero;
  decltype(&cpu::copy) copy;
  decltype(&cpu::add) add;
  decltype(&cpu::fold) fold;
  decltype(&cpu::add_bias) add_bias;
  decltype(&cpu::matmul) matmul;
  decltype(&cpu::embed) embed;
  decltype(&cpu::embed_backward) embed_backward;
  decltype(&cpu::rms_norm) rms_norm;
  decltype(&cpu::add_rms_norm) add_rms_norm;
  decltype(&cpu::rms_norm_backward) rms_norm_backward;
  decltype(&cpu::rope) rope;
  decltype(&cpu::attention) attention;
  decltype(&cpu::attention_backward) attention_backward;
  decltype(&cpu::swiglu) swiglu;
  decltype(&cpu::swiglu_backward) swiglu_backward;
  decltype(&cpu::route) route;
  decltype(&cpu::route_backward) route_backward;
  decltype(&cpu::gather_rows) gather_rows;
  decltype(&cpu::dot_rows) dot_rows;
  decltype(&cpu::head_statistics) head_statistics;
  decltype(&cpu::cross_entropy) cross_entropy;
  decltype(&cpu::head_backward) head_backward;
  decltype(&cpu::add_squares) add_squares;
  decltype(&cpu::bin_squares) bin_squares;
  decltype(&cpu::adamw) adamw;
  decltype(&cpu::add_checksum) add_checksum;
  decltype(&cpu::probe_arithmetic) probe_arithmetic;
  decltype(&cpu::probe_memory) probe_memory;
};

/// Those for the widest vectors of this processor, unless ANYGRID_CPU_KERNELS names others.
const Kernels& choose_kernels();

}  // namespace anygrid::cpu
