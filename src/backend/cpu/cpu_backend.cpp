#include <cstring>

#include "../attention_rules.hpp"
#include "anygrid/backend/devices.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/version.hpp"
#include "kernels.hpp"
#include "processor.hpp"
#include "sizes.hpp"

#ifdef ANYGRID_BLAS
// Present only if the library is of that make.
extern "C" [[gnu::weak]] void openblas_set_num_threads(int);
extern "C" [[gnu::weak]] void bli_thread_set_num_threads(std::int64_t);
extern "C" [[gnu::weak]] void MKL_Set_Num_Threads(int);
#endif

namespace anygrid::cpu {
namespace {

/// A library's own threads would make the bits depend on their number.
void keep_blas_serial() {
#ifdef ANYGRID_BLAS
  if (openblas_set_num_threads != nullptr) openblas_set_num_threads(1);
  if (bli_thread_set_num_threads != nullptr) bli_thread_set_num_threads(1);
  if (MKL_Set_Num_Threads != nullptr) MKL_Set_Num_Threads(1);
#endif
}

bool same_shape(const Tensor& a, const Tensor& b) {
  return a.rows == b.rows && a.cols == b.cols && a.dtype == b.dtype;
}

/// Checks the operands and hands them to the kernels, with the threads and their work space.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : team_{.threads = std::max(threads, 1)} {
    keep_blas_serial();
    prepare({});
  }

  Device device() const override { return Device::cpu; }

  std::string description() const override {
    const std::string caveat = peculiarity();
    return fmt::format("{}, {} thread{}, {} lanes{}", processor_.name, team_.threads,
                       team_.threads == 1 ? "" : "s", kernels_.lanes,
                       caveat.empty() ? "" : ", " + caveat + " (outside exact mode's promise)");
  }

  std::string fingerprint() const override {
    if (peculiarity().empty()) return "any CPU with FMA; built-in products";
    return fmt::format("{}; build {}; {} lanes{}; {} products", processor_.name, build_id(),
                       kernels_.lanes, kernels_.features, kernels_.products);
  }

  std::vector<std::string> warnings() const override {
    if (peculiarity().empty()) return {};
    return {fmt::format(
        "with {}, the kernels on {} are outside exact mode's promise of the same bits on every "
        "CPU; only this build on this type of processor repeats them",
        peculiarity(), processor_.name)};
  }

  std::optional<double> peak_flops(DType /*dtype*/) const override { return std::nullopt; }
  Stream stream() const override { return {}; }

  bool product_rows_are_independent() const override {
    return std::string_view(kernels_.products) == "built-in";
  }

  void prepare(const StepShape& shape) override {
    const Index bytes = workspace_bytes(shape, team_.threads);
    workspace_ = allocate_pages(bytes);
    if (!workspace_)
      throw RunError("out of memory for {} bytes of work space; use fewer threads", bytes);
    const Tensor all{workspace_.get(), DType::f32};
    team_.own = all.matrix(team_.threads, floats_per_thread(shape));
    team_.shared = all.matrix(1, shared_floats(shape), team_.own.size());
  }

  Allocation allocate(Index bytes) override { return allocate_pages(bytes); }
  void upload(Tensor device, Tensor host) override { copy_flat(device, host); }
  void download(Tensor host, Tensor device) override { copy_flat(host, device); }
  void synchronize() override {}
  void zero(Tensor out) override { kernels_.zero(team_, out); }

  void copy(Tensor out, Tensor in) override {
    ensure(same_shape(out, in), "the CPU copies between tensors of one shape and type");
    kernels_.copy(team_, out, in);
  }

  void add(Tensor out, Tensor a, Tensor b) override {
    ensure(same_shape(out, a) && same_shape(out, b), "a sum has the shape of its terms");
    kernels_.add(team_, out, a, b);
  }

  void fold(Tensor out, Tensor terms, Write write) override {
    ensure(out.rows == 1 && out.cols == terms.cols, "a fold is as wide as its terms");
    kernels_.fold(team_, out, terms, write);
  }

  void add_bias(Tensor x, Tensor bias) override { kernels_.add_bias(team_, x, bias); }

  void matmul(Tensor out, Operand a, Operand b, Write write) override {
    ensure(out.rows == a.rows() && a.cols() == b.rows() && b.cols() == out.cols,
           "the shapes of a product agree");
    kernels_.matmul(team_, out, a, b, write);
  }

  void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) override {
    kernels_.embed(team_, out, table, tokens, vocabulary);
  }

  void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                      Index skipped_token) override {
    kernels_.embed_backward(team_, dtable, dy, tokens, vocabulary, skipped_token);
  }

  void rms_norm(Tensor out, Tensor x, const Norm& norm) override {
    kernels_.rms_norm(team_, out, x, norm);
  }

  void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) override {
    kernels_.add_rms_norm(team_, out, sum, a, b, norm);
  }

  void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                         Tensor x, const Norm& norm) override {
    ensure(kSumParts * norm.weight.cols <= team_.shared.cols, "prepare() knew the norm's width");
    kernels_.rms_norm_backward(team_, dx, write_dx, dweight, write_dweight, dy, x, norm);
  }

  void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) override {
    kernels_.rope(team_, x, positions, angles, inverse);
  }

  void attention(const Attention& attention) override {
    check_space_for(attention);
    ensure_forward_is_possible(attention);
    kernels_.attention(team_, attention);
  }

  void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    check_space_for(attention);
    ensure_backward_is_possible(attention);
    kernels_.attention_backward(team_, dqkv, dout, attention);
  }

  void swiglu(Tensor out, Tensor gate_up) override { kernels_.swiglu(team_, out, gate_up); }

  void swiglu_backward(Tensor gate_up, Tensor dout) override {
    kernels_.swiglu_backward(team_, gate_up, dout);
  }

  void route(const Routing& routing) override { kernels_.route(team_, routing); }

  void route_backward(const Routing& routing, Tensor dots, const BalanceLoss& balance) override {
    kernels_.route_backward(team_, routing, dots, balance);
  }

  void gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) override {
    kernels_.gather_rows(team_, out, in, picks, weights);
  }

  void dot_rows(Tensor out, Tensor a, Tensor b) override { kernels_.dot_rows(team_, out, a, b); }

  void head_statistics(Tensor statistics, const HeadSlice& slice) override {
    const Index floats = head_scratch_floats(slice.x.rows, slice.x.cols, slice.vocabulary.size());
    ensure(floats * size_of(DType::f32) <= slice.scratch.bytes(), "the head's scratch suffices");
    kernels_.head_statistics(team_, statistics, slice);
  }

  void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                     float z_loss) override {
    kernels_.cross_entropy(loss, log_sums, statistics, labels, z_loss);
  }

  void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                     Tensor log_sums, float z_loss) override {
    kernels_.head_backward(team_, dx, dweight, write_dweight, slice, log_sums, z_loss);
  }

  void add_squares(Tensor total, Tensor x) override { kernels_.add_squares(team_, total, x); }
  void bin_squares(Tensor bins, Tensor x) override { kernels_.bin_squares(team_, bins, x); }

  void adamw(const AdamTensors& tensors, const AdamStep& step) override {
    ensure(tensors.rounded.empty(), "the CPU keeps no bf16 weights");
    kernels_.adamw(team_, tensors, step);
  }

  void add_checksum(Tensor result, Tensor values, Index first, Index row_length) override {
    kernels_.add_checksum(team_, result, values, first, row_length);
  }

 private:
  /// Why this back end's bits differ from those of other processors and builds; empty if they do
  /// not.
  std::string peculiarity() const {
    if (!product_rows_are_independent()) return fmt::format("BLAS={}", kernels_.products);
    if (kernels_.has_fast_math) return "-ffast-math";
    return kernels_.has_fma ? "" : "no fused multiply-add (FMA)";
  }

  void copy_flat(const Tensor& out, const Tensor& in) {
    copy(out.elements({0, out.size()}), in.elements({0, in.size()}));
  }

  void check_space_for(const Attention& attention) const {
    ensure(attention_floats(attention.head_dim) <= team_.own.cols,
           "prepare() knew the head's size");
  }

  const Kernels& kernels_ = choose_kernels();
  Processor processor_ = Processor::of_this_machine();
  Team team_;
  Allocation workspace_{nullptr, nullptr};
};

}  // namespace
}  // namespace anygrid::cpu

std::unique_ptr<anygrid::Backend> anygrid::make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}
