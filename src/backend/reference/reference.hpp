#pragma once

#include "anygrid/backend/backend.hpp"

namespace anygrid {

/// Every operation as plain float64 mathematics, against which `anygrid selftest` and the tests
/// check the kernels. It shares no code with them, and is not for training: it allocates, and runs
/// on one thread.
///
/// Tensors are in host memory, and a floating-point one may be float64, float32 or bf16 in any
/// place. A result is rounded only when it is stored, unless the interface fixes other roundings.
/// Backward passes recompute what they need, so HeadSlice::scratch is unused.
class ReferenceBackend final : public Backend {
 public:
  Device device() const override { return Device::cpu; }
  std::string description() const override { return "float64 reference"; }
  std::string fingerprint() const override { return description(); }
  std::optional<double> peak_flops(DType /*dtype*/) const override { return std::nullopt; }
  Stream stream() const override { return {}; }
  void prepare(const StepShape& /*shape*/) override {}
  Allocation allocate(Index bytes) override { return allocate_pages(bytes); }
  void synchronize() override {}

  // arithmetic.cpp
  void upload(Tensor device, Tensor host) override;
  void download(Tensor host, Tensor device) override;
  void zero(Tensor out) override;
  void copy(Tensor out, Tensor in) override;
  void add(Tensor out, Tensor a, Tensor b) override;
  void fold(Tensor out, Tensor terms, Write write) override;
  void add_bias(Tensor x, Tensor bias) override;
  void matmul(Tensor out, Operand a, Operand b, Write write) override;
  void add_squares(Tensor total, Tensor x) override;
  void bin_squares(Tensor bins, Tensor x) override;
  void adamw(const AdamTensors& tensors, const AdamStep& step) override;
  void add_checksum(Tensor result, Tensor values, Index first, Index row_length) override;

  // layers.cpp
  void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) override;
  void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                      Index skipped_token) override;
  void rms_norm(Tensor out, Tensor x, const Norm& norm) override;
  void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) override;
  void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                         Tensor x, const Norm& norm) override;
  void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) override;
  void swiglu(Tensor out, Tensor gate_up) override;
  void swiglu_backward(Tensor gate_up, Tensor dout) override;

  // experts.cpp
  void route(const Routing& routing) override;
  void route_backward(const Routing& routing, Tensor dots, const BalanceLoss& balance) override;
  void gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) override;
  void dot_rows(Tensor out, Tensor a, Tensor b) override;

  // softmax.cpp
  void attention(const Attention& attention) override;
  void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) override;
  void head_statistics(Tensor statistics, const HeadSlice& slice) override;
  void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                     float z_loss) override;
  void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                     Tensor log_sums, float z_loss) override;
};

}  // namespace anygrid
