#include "../cuda_sizes.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "attention_paths.hpp"
#include "entry.hpp"
#include "expert_rehearsal.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "products.hpp"
#include "transfers.hpp"

namespace anygrid::cuda {
namespace {

Tensor logits_of(const HeadSlice& slice) {
  const Index entries = slice.vocabulary.size();
  const Tensor logits{slice.scratch.data, slice.x.dtype, slice.x.rows, entries,
                      logit_stride(entries)};
  ensure(
      head_scratch_bytes(logits.dtype, logits.rows, slice.x.cols, entries) <= slice.scratch.bytes(),
      "the head's scratch holds its logits");
  return logits;
}

/// cuBLASLt's fast kernels need sizes that are multiples of 16 bytes. So the head's products take
/// the bulk of a vocabulary slice first, and its last few entries on their own.
template <typename Action>
void for_bulk_and_rest(const HeadSlice& slice, const Action& action) {
  const Index entries = slice.vocabulary.size();
  const Index bulk = entries - entries % kRowPadding;
  action(Range{0, bulk});
  if (bulk < entries) action(Range{bulk, entries});
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int gpu) : gpu_(open_gpu(gpu)) {}

  Device device() const override { return Device::cuda; }

  std::string description() const override {
    return fmt::format("{} with {}, {}", gpu_.name, format_bytes(gpu_.memory_bytes),
                       attention_.description());
  }

  std::string fingerprint() const override {
    return fmt::format("{}, {} multiprocessors, CUDA {}, kernels {}, {}, {}", gpu_.name,
                       gpu_.multiprocessors, CUDART_VERSION, ANYGRID_CUDA_ID,
                       products_.fingerprint(), attention_.fingerprint());
  }

  std::vector<std::string> warnings() const override { return attention_.warnings(); }

  std::optional<double> peak_flops(DType dtype) const override { return gpu_.peak_flops(dtype); }
  std::optional<double> peak_bandwidth() const override { return gpu_.peak_bandwidth(); }
  Stream stream() const override { return {queue_.stream()}; }

  void prepare(const StepShape& shape) override {
    products_.prepare();
    attention_.prepare(shape);  // First, since its checks may leave more scratch than was planned.
    queue_.reserve_scratch(scratch_bytes(shape));
    rehearse_experts(*this, shape);
  }

  Allocation allocate(Index bytes) override {
    Allocation memory = allocate_device(bytes);
    if (memory) zero({memory.get(), DType::byte, 1, bytes, bytes});
    return memory;
  }

  void upload(Tensor device, Tensor host) override { uploader_.upload(device, host); }
  void download(Tensor host, Tensor device) override { cuda::download(queue_, host, device); }
  void synchronize() override { queue_.synchronize(); }
  void zero(Tensor out) override { cuda::zero(queue_, out); }
  void copy(Tensor out, Tensor in) override { cuda::copy(queue_, out, in); }
  void add(Tensor out, Tensor a, Tensor b) override { kernels::add(queue_, out, a, b); }

  void fold(Tensor out, Tensor terms, Write write) override {
    kernels::fold(queue_, out, terms, write);
  }

  void add_bias(Tensor x, Tensor bias) override {
    const Tensor in_every_row{bias.data, bias.dtype, x.rows, x.cols, 0};
    kernels::add(queue_, x, x, in_every_row);
  }

  void matmul(Tensor out, Operand a, Operand b, Write write) override {
    products_.multiply(out, a, b, write);
  }

  void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) override {
    kernels::embed(queue_, out, table, tokens, vocabulary);
  }

  void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                      Index skipped_token) override {
    kernels::embed_backward(queue_, dtable, dy, tokens, vocabulary, skipped_token);
  }

  void rms_norm(Tensor out, Tensor x, const Norm& norm) override {
    kernels::add_rms_norm(queue_, out, {}, x, {}, norm);
  }

  void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) override {
    kernels::add_rms_norm(queue_, out, sum, a, b, norm);
  }

  void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                         Tensor x, const Norm& norm) override {
    kernels::rms_norm_backward(queue_, dx, write_dx, dweight, write_dweight, dy, x, norm);
  }

  void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) override {
    kernels::rope(queue_, x, positions, angles, inverse);
  }

  void attention(const Attention& attention) override { attention_.forward(attention); }

  void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    attention_.backward(dqkv, dout, attention);
  }

  void swiglu(Tensor out, Tensor gate_up) override { kernels::swiglu(queue_, out, gate_up); }

  void swiglu_backward(Tensor gate_up, Tensor dout) override {
    kernels::swiglu_backward(queue_, gate_up, dout);
  }

  void route(const Routing& routing) override { kernels::route(queue_, routing); }

  void route_backward(const Routing& routing, Tensor dots, const BalanceLoss& balance) override {
    kernels::route_backward(queue_, routing, dots, balance);
  }

  void gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) override {
    kernels::gather_rows(queue_, out, in, picks, weights);
  }

  void dot_rows(Tensor out, Tensor a, Tensor b) override { kernels::dot_rows(queue_, out, a, b); }

  void head_statistics(Tensor statistics, const HeadSlice& slice) override {
    const Tensor logits = logits_of(slice);
    for_bulk_and_rest(slice, [&](Range entries) {
      matmul(logits.col_range(entries), slice.x, transposed(slice.weight.row_range(entries)),
             Write::replace);
    });
    kernels::logit_statistics(queue_, statistics, logits, slice);
  }

  void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                     float z_loss) override {
    kernels::cross_entropy(queue_, loss, log_sums, statistics, labels, z_loss);
  }

  void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                     Tensor log_sums, float z_loss) override {
    const Tensor dlogits = logits_of(slice);
    kernels::logit_gradients(queue_, dlogits, slice, log_sums, z_loss);
    Write write_dx = Write::replace;
    for_bulk_and_rest(slice, [&](Range entries) {
      matmul(dx, dlogits.col_range(entries), slice.weight.row_range(entries), write_dx);
      matmul(dweight.row_range(entries), transposed(dlogits.col_range(entries)), slice.x,
             write_dweight);
      write_dx = Write::add;
    });
  }

  void add_squares(Tensor total, Tensor x) override { kernels::add_squares(queue_, total, x); }
  void bin_squares(Tensor bins, Tensor x) override { kernels::bin_squares(queue_, bins, x); }

  void adamw(const AdamTensors& tensors, const AdamStep& step) override {
    kernels::adamw(queue_, tensors, step);
  }

  void add_checksum(Tensor result, Tensor values, Index first, Index row_length) override {
    kernels::add_checksum(queue_, result, values, first, row_length);
  }

 private:
  Gpu gpu_;  ///< First: all else is made on the current device.
  Queue queue_;
  Uploader uploader_{queue_};
  Products products_{queue_};
  AttentionPaths attention_{queue_, products_, uploader_};
};

}  // namespace

std::unique_ptr<Backend> make_backend(int gpu) {
  return std::make_unique<CudaBackend>(gpu);
}

}  // namespace anygrid::cuda
