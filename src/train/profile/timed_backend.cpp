#include <fmt/format.h>

#include "timed.hpp"

namespace anygrid::profile {
namespace {

template <typename... Tensors>
Cost moving(const Tensors&... tensors) {
  return {.bytes = (tensors.bytes() + ...)};
}

/// What an operation reads of its output.
Tensor old_values(Tensor out, Write write) {
  return write == Write::add ? out : Tensor{};
}

double product_flops(Index rows, Index cols, Index depth) {
  return 2.0 * static_cast<double>(rows * cols) * static_cast<double>(depth);
}

std::string shape_of(const Attention& attention) {
  return fmt::format(
      "{}x{} heads {}/{}x{}{}{}{}", attention.qkv.rows / attention.length, attention.length,
      attention.heads, attention.kv_heads, attention.head_dim,
      attention.query_offset > 0 ? fmt::format(" from {}", attention.query_offset) : "",
      attention.window > 0 ? fmt::format(" window {}", attention.window) : "",
      attention.document_starts.empty() ? "" : " documents");
}

class TimedBackend final : public Backend {
 public:
  TimedBackend(std::unique_ptr<Backend> inner, std::shared_ptr<Recorder> recorder)
      : inner_(std::move(inner)), recorder_(std::move(recorder)) {}

  Recorder* recorder() const { return recorder_.get(); }

  Device device() const override { return inner_->device(); }
  std::string description() const override { return inner_->description(); }
  std::string fingerprint() const override { return inner_->fingerprint(); }
  std::vector<std::string> warnings() const override { return inner_->warnings(); }
  std::optional<double> peak_flops(DType dtype) const override { return inner_->peak_flops(dtype); }
  std::optional<double> peak_bandwidth() const override { return inner_->peak_bandwidth(); }
  Stream stream() const override { return inner_->stream(); }
  void prepare(const StepShape& shape) override { inner_->prepare(shape); }
  Allocation allocate(Index bytes) override { return inner_->allocate(bytes); }

  bool product_rows_are_independent() const override {
    return inner_->product_rows_are_independent();
  }

  void upload(Tensor device, Tensor host) override {
    const Span span(recorder(), {Kind::host, "upload"}, moving(host));
    inner_->upload(device, host);
  }

  void download(Tensor host, Tensor device) override {
    const Span span(recorder(), {Kind::host, "download"}, moving(host));
    inner_->download(host, device);
  }

  void synchronize() override {
    const Span span(recorder(), {Kind::host, "synchronize"});
    inner_->synchronize();
  }

  void zero(Tensor out) override {
    const Span span = time("zero", out, moving(out));
    inner_->zero(out);
  }

  void copy(Tensor out, Tensor in) override {
    const Span span = time("copy", out, moving(out, in));
    inner_->copy(out, in);
  }

  void add(Tensor out, Tensor a, Tensor b) override {
    const Span span = time("add", out, moving(out, a, b));
    inner_->add(out, a, b);
  }

  void fold(Tensor out, Tensor terms, Write write) override {
    const Span span = time("fold", terms, moving(out, old_values(out, write), terms));
    inner_->fold(out, terms, write);
  }

  void add_bias(Tensor x, Tensor bias) override {
    const Span span = time("add_bias", x, moving(x, x, bias));
    inner_->add_bias(x, bias);
  }

  void matmul(Tensor out, Operand a, Operand b, Write write) override {
    Cost cost = moving(out, old_values(out, write), a.tensor, b.tensor);
    cost.flops = product_flops(out.rows, out.cols, a.cols());
    const Span span = time("matmul", cost, "{}x{}x{} {}{}{}", out.rows, out.cols, a.cols(),
                           a.is_transposed ? 'T' : 'N', b.is_transposed ? 'T' : 'N',
                           write == Write::add ? " +" : "");
    inner_->matmul(out, a, b, write);
  }

  void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) override {
    const Span span = time("embed", out, moving(out, out));
    inner_->embed(out, table, tokens, vocabulary);
  }

  void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                      Index skipped_token) override {
    const Span span =
        time("embed_backward", dy, {.bytes = dy.bytes() + 2 * dy.size() * size_of(dtable.dtype)});
    inner_->embed_backward(dtable, dy, tokens, vocabulary, skipped_token);
  }

  void rms_norm(Tensor out, Tensor x, const Norm& norm) override {
    const Span span = time("rms_norm", x, moving(out, x));
    inner_->rms_norm(out, x, norm);
  }

  void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) override {
    const Span span = time("add_rms_norm", out, moving(out, sum, a, b));
    inner_->add_rms_norm(out, sum, a, b, norm);
  }

  void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                         Tensor x, const Norm& norm) override {
    const Span span = time("rms_norm_backward", x, moving(dx, old_values(dx, write_dx), dy, x));
    inner_->rms_norm_backward(dx, write_dx, dweight, write_dweight, dy, x, norm);
  }

  void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) override {
    const Span span = time("rope", x, moving(x, x));
    inner_->rope(x, positions, angles, inverse);
  }

  void attention(const Attention& attention) override {
    const Span span = time("attention", attention, 2, moving(attention.qkv, attention.out));
    inner_->attention(attention);
  }

  void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    const Span span =
        time("attention_backward", attention, 4, moving(attention.qkv, attention.out, dqkv, dout));
    inner_->attention_backward(dqkv, dout, attention);
  }

  void swiglu(Tensor out, Tensor gate_up) override {
    const Span span = time("swiglu", out, moving(out, gate_up));
    inner_->swiglu(out, gate_up);
  }

  void swiglu_backward(Tensor gate_up, Tensor dout) override {
    const Span span = time("swiglu_backward", dout, moving(gate_up, gate_up, dout));
    inner_->swiglu_backward(gate_up, dout);
  }

  void route(const Routing& routing) override {
    const Span span = time("route", routing.scores, moving(routing.scores, routing.scores));
    inner_->route(routing);
  }

  void route_backward(const Routing& routing, Tensor dots, const BalanceLoss& balance) override {
    const Span span =
        time("route_backward", routing.scores, moving(routing.scores, routing.scores));
    inner_->route_backward(routing, dots, balance);
  }

  void gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) override {
    const Span span = time("gather_rows", {.bytes = (1 + picks.cols) * out.bytes()}, "{} of {}",
                           picks.cols, out.cols);
    inner_->gather_rows(out, in, picks, weights);
  }

  void dot_rows(Tensor out, Tensor a, Tensor b) override {
    const Span span = time("dot_rows", a, moving(a, b));
    inner_->dot_rows(out, a, b);
  }

  void head_statistics(Tensor statistics, const HeadSlice& slice) override {
    const Span span = time("head_statistics", slice, 1, moving(slice.x, slice.weight));
    inner_->head_statistics(statistics, slice);
  }

  void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                     float z_loss) override {
    const Span span = time("cross_entropy", labels, moving(log_sums, statistics, labels));
    inner_->cross_entropy(loss, log_sums, statistics, labels, z_loss);
  }

  void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                     Tensor log_sums, float z_loss) override {
    const Span span =
        time("head_backward", slice, 2,
             moving(dx, dweight, old_values(dweight, write_dweight), slice.x, slice.weight));
    inner_->head_backward(dx, dweight, write_dweight, slice, log_sums, z_loss);
  }

  // These four get pieces of a shard, whose lengths differ from rank to rank, so have no shape.

  void add_squares(Tensor total, Tensor x) override {
    const Span span = time("add_squares", moving(x), "");
    inner_->add_squares(total, x);
  }

  void bin_squares(Tensor bins, Tensor x) override {
    const Span span = time("bin_squares", moving(x), "");
    inner_->bin_squares(bins, x);
  }

  void adamw(const AdamTensors& tensors, const AdamStep& step) override {
    // It reads four float32 vectors, and writes three of them.
    const Span span =
        time("adamw", {.bytes = 7 * tensors.weights.bytes() + tensors.rounded.bytes()}, "");
    inner_->adamw(tensors, step);
  }

  void add_checksum(Tensor result, Tensor values, Index first, Index row_length) override {
    const Span span = time("add_checksum", moving(values), "");
    inner_->add_checksum(result, values, first, row_length);
  }

 private:
  template <typename... Sizes>
  Span time(const char* name, Cost cost, fmt::format_string<const Sizes&...> shape,
            const Sizes&... sizes) const {
    if (!recorder_->is_on()) return {};
    return {recorder(), {Kind::operation, name, fmt::format(shape, sizes...)}, cost};
  }

  Span time(const char* name, Tensor shape, Cost cost) const {
    return time(name, cost, "{}x{}", shape.rows, shape.cols);
  }

  /// `products` counts those that the mathematics needs, and none that a kernel computes again.
  Span time(const char* name, const Attention& attention, int products, Cost cost) const {
    if (!recorder_->is_on() || attention.qkv.empty()) return {};
    cost.flops = products * product_flops(attention.heads, attention.head_dim,
                                          visible_pairs(attention, device()));
    return time(name, cost, "{}", shape_of(attention));
  }

  Span time(const char* name, const HeadSlice& slice, int products, Cost cost) const {
    cost.flops = products * product_flops(slice.x.rows, slice.weight.rows, slice.x.cols);
    return time(name, cost, "{}x{}x{}", slice.x.rows, slice.weight.rows, slice.x.cols);
  }

  std::unique_ptr<Backend> inner_;
  std::shared_ptr<Recorder> recorder_;
};

}  // namespace

std::unique_ptr<Backend> timed(std::unique_ptr<Backend> backend,
                               std::shared_ptr<Recorder> recorder) {
  return std::make_unique<TimedBackend>(std::move(backend), std::move(recorder));
}

Recorder* recorder_of(const Backend& backend) {
  const auto* wrapper = dynamic_cast<const TimedBackend*>(&backend);
  return wrapper == nullptr ? nullptr : wrapper->recorder();
}

Span host_reduction(const Backend& backend, const char* what) {
  Recorder* recorder = recorder_of(backend);
  if (recorder == nullptr) return {};
  return {recorder, {Kind::all_ranks, "host reduction", what}};
}

Index visible_pairs(const Attention& attention, Device device) {
  std::span<const std::int32_t> starts = attention.host_document_starts;
  if (device == Device::cpu) {
    starts = {attention.document_starts.as<std::int32_t>(),
              static_cast<std::size_t>(attention.document_starts.size())};
  }
  Index pairs = 0;
  for (Index first = 0; first < attention.qkv.rows; first += attention.length) {
    for (Index at = 0; at < attention.length; ++at) {
      const Index keys =
          attention.query_offset + at + 1 - (starts.empty() ? 0 : starts[first + at]);
      pairs += attention.window > 0 ? std::min(keys, attention.window) : keys;
    }
  }
  return pairs;
}

}  // namespace anygrid::profile
