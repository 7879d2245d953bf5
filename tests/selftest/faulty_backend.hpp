#pragma once

#include <string>

#include "anygrid/backend/devices.hpp"

namespace anygrid::test {

/// The CPU back end, with one result of one operation slightly wrong in its last element, as a bad
/// tail would leave it. It is wrong alike for every thread count, address and stride.
class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(std::string fault) : fault_(std::move(fault)) {}

  Device device() const override { return Device::cpu; }
  std::string description() const override { return fault_; }
  std::string fingerprint() const override { return fault_; }
  std::optional<double> peak_flops(DType /*dtype*/) const override { return std::nullopt; }
  Stream stream() const override { return {}; }
  void prepare(const StepShape& shape) override { cpu_->prepare(shape); }
  Allocation allocate(Index bytes) override { return cpu_->allocate(bytes); }
  void upload(Tensor device, Tensor host) override { cpu_->upload(device, host); }
  void download(Tensor host, Tensor device) override { cpu_->download(host, device); }
  void synchronize() override {}

  void zero(Tensor out) override {
    cpu_->zero(out);
    spoil("zero", out);
  }
  void copy(Tensor out, Tensor in) override {
    cpu_->copy(out, in);
    spoil("copy", out);
  }
  void add(Tensor out, Tensor a, Tensor b) override {
    cpu_->add(out, a, b);
    spoil("add", out);
  }
  void fold(Tensor out, Tensor terms, Write write) override {
    cpu_->fold(out, terms, write);
    spoil("fold", out);
  }
  void add_bias(Tensor x, Tensor bias) override {
    cpu_->add_bias(x, bias);
    spoil("add_bias", x);
  }
  void matmul(Tensor out, Operand a, Operand b, Write write) override {
    cpu_->matmul(out, a, b, write);
    spoil("matmul", out);
  }
  void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) override {
    cpu_->embed(out, table, tokens, vocabulary);
    spoil("embed", out);
  }
  void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                      Index skipped_token) override {
    cpu_->embed_backward(dtable, dy, tokens, vocabulary, skipped_token);
    spoil("embed_backward", dtable);
  }
  void rms_norm(Tensor out, Tensor x, const Norm& norm) override {
    cpu_->rms_norm(out, x, norm);
    spoil("rms_norm", out);
  }
  void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) override {
    cpu_->add_rms_norm(out, sum, a, b, norm);
    spoil("add_rms_norm out", out);
    spoil("add_rms_norm sum", sum);
  }
  void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                         Tensor x, const Norm& norm) override {
    cpu_->rms_norm_backward(dx, write_dx, dweight, write_dweight, dy, x, norm);
    spoil("rms_norm_backward dx", dx);
    spoil("rms_norm_backward dweight", dweight);
  }
  void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) override {
    cpu_->rope(x, positions, angles, inverse);
    spoil(inverse ? "rope inverse" : "rope", x);
  }
  void attention(const Attention& attention) override {
    cpu_->attention(attention);
    spoil(attention.keys_values.empty() ? "attention out" : "attention cached", attention.out);
    spoil("attention log_sums", attention.log_sums);
  }
  void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    cpu_->attention_backward(dqkv, dout, attention);
    const Index keys_end = (attention.heads + attention.kv_heads) * attention.head_dim;
    spoil("attention_backward dq", dqkv.col_range({0, dout.cols}));
    spoil("attention_backward dk", dqkv.col_range({0, keys_end}));
    spoil("attention_backward dv", dqkv);
    const Tensor apart = attention.keys_values_gradient;
    spoil("attention_backward dk apart", apart.col_range({0, apart.cols / 2}));
    spoil("attention_backward dv apart", apart);
  }
  void swiglu(Tensor out, Tensor gate_up) override {
    cpu_->swiglu(out, gate_up);
    spoil("swiglu", out);
  }
  void swiglu_backward(Tensor gate_up, Tensor dout) override {
    cpu_->swiglu_backward(gate_up, dout);
    spoil("swiglu_backward dgate", gate_up.col_range({0, dout.cols}));
    spoil("swiglu_backward dup", gate_up);
  }
  void route(const Routing& routing) override {
    cpu_->route(routing);
    spoil("route scores", routing.scores);
    spoil("route choices", routing.choices);
    spoil("route weights", routing.weights);
  }
  void route_backward(const Routing& routing, Tensor dots, const BalanceLoss& balance) override {
    cpu_->route_backward(routing, dots, balance);
    spoil("route_backward dlogits", routing.scores);
    spoil("route_backward loss", balance.total);
  }
  void gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) override {
    cpu_->gather_rows(out, in, picks, weights);
    spoil("gather_rows", out);
  }
  void dot_rows(Tensor out, Tensor a, Tensor b) override {
    cpu_->dot_rows(out, a, b);
    spoil("dot_rows", out);
  }
  void head_statistics(Tensor statistics, const HeadSlice& slice) override {
    cpu_->head_statistics(statistics, slice);
    spoil("head_statistics maximum", statistics.col_range({0, 1}));
    spoil("head_statistics sum", statistics.col_range({0, 2}));
    spoil("head_statistics label", statistics);
  }
  void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                     float z_loss) override {
    cpu_->cross_entropy(loss, log_sums, statistics, labels, z_loss);
    spoil("cross_entropy loss", loss);
    spoil("cross_entropy log_sums", log_sums);
  }
  void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                     Tensor log_sums, float z_loss) override {
    cpu_->head_backward(dx, dweight, write_dweight, slice, log_sums, z_loss);
    spoil("head_backward dx", dx);
    spoil("head_backward dweight", dweight);
  }
  void add_squares(Tensor total, Tensor x) override {
    cpu_->add_squares(total, x);
    spoil("add_squares", total);
  }
  void bin_squares(Tensor bins, Tensor x) override {
    cpu_->bin_squares(bins, x);
    spoil("bin_squares", bins);
  }
  void adamw(const AdamTensors& tensors, const AdamStep& step) override {
    cpu_->adamw(tensors, step);
    spoil("adamw weights", tensors.weights);
    spoil("adamw exp_avg", tensors.exp_avg);
    spoil("adamw exp_avg_sq", tensors.exp_avg_sq);
  }
  void add_checksum(Tensor result, Tensor values, Index first, Index row_length) override {
    cpu_->add_checksum(result, values, first, row_length);
    spoil("add_checksum sum", result.col_range({0, 1}));
    spoil("add_checksum not_finite", result);
  }

 private:
  /// Adds 0.001 to a floating-point number and 1 to a counter, and makes an index 0.
  void spoil(std::string_view name, const Tensor& result) const {
    if (name != fault_ || result.empty()) return;
    const Index last = (result.rows - 1) * result.stride + result.cols - 1;
    if (result.dtype == DType::f32) result.as<float>()[last] += 1e-3F;
    if (result.dtype == DType::f64) result.as<double>()[last] += 1e-3;
    if (result.dtype == DType::u64) result.as<std::uint64_t>()[last] += 1;
    if (result.dtype == DType::i32) result.as<std::int32_t>()[last] = 0;
  }

  std::string fault_;
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

}  // namespace anygrid::test
