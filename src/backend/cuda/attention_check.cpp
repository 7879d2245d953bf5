#include "attention_check.hpp"

#include <array>
#include <cmath>

#include "anygrid/core/bfloat16.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/random.hpp"
#include "blocked_attention.hpp"

namespace anygrid::cuda {
namespace {

/// Several of cuDNN's tiles, so that masks leave some out.
constexpr Index kLength = 512;

/// Two sequences' documents: some of one token, and some that hide whole tiles from their queries.
constexpr std::array<int, 9> kDocuments = {1, 1, 200, 7, 303, 130, 1, 380, 1};

/// With keys apart, the queries are the last of the first sequence, and begin within a document.
constexpr Index kLateQueries = 384;

/// Rounding to bf16 parts the two paths by about 0.4%.
constexpr double kTolerance = 0.02;

/// So short that a mask which is off by one key exceeds the tolerance by far.
constexpr Index kWindow = 8;

std::vector<std::int32_t> document_starts() {
  std::vector<std::int32_t> starts;
  for (const int length : kDocuments)
    starts.insert(starts.end(), length, static_cast<std::int32_t>(std::ssize(starts) % kLength));
  return starts;
}

void fill_randomly(Uploader& uploader, Tensor tensor, std::string_view name) {
  const RandomSequence random(0, name);
  std::vector<std::uint16_t> values(tensor.size());
  for (Index i = 0; i < tensor.size(); ++i) {
    values[i] = to_bfloat16(static_cast<float>(4 * random.uniform(i) - 2));
  }
  uploader.upload(tensor, view_of(values));
}

using Values = std::vector<std::uint16_t>;

/// The norm of the difference over the norm of `expected`.
double relative_error(const Values& found, const Values& expected) {
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double value = from_bfloat16(expected[i]);
    difference += std::pow(from_bfloat16(found[i]) - value, 2);
    norm += value * value;
  }
  return std::sqrt(difference / norm);
}

struct Results {
  Values out;
  Values gradients;
};

/// The inputs of the small case, in scratch memory.
class SmallCase {
 public:
  SmallCase(const Cudnn& cudnn, const AttentionKind& kind)
      : queue_(cudnn.queue), scratch_(queue_), attention_(check_case(kind)) {
    attention_.qkv = like(attention_.qkv);
    dout_ = like(attention_.out);
    fill_randomly(cudnn.uploader, attention_.qkv, "qkv");
    fill_randomly(cudnn.uploader, dout_, "dout");
    if (kind.has_keys_apart) {
      attention_.keys_values = like(attention_.keys_values);
      fill_randomly(cudnn.uploader, attention_.keys_values, "keys and values");
    }
    if (attention_.document_starts.empty()) return;
    starts_.erase(starts_.begin(), starts_.begin() + attention_.query_offset);
    starts_.resize(attention_.qkv.rows);
    attention_.document_starts = like(attention_.document_starts);
    attention_.host_document_starts = starts_;
    cudnn.uploader.upload(attention_.document_starts, view_of(starts_));
  }

  /// Calls both_passes(dqkv, dout, attention), with NaN in the outputs and in all work space.
  template <typename BothPasses>
  Results run(const BothPasses& both_passes) {
    const PoisonedScratch poisoned(queue_);
    Attention attention = attention_;
    attention.out = like(attention.out);
    attention.log_sums = like(attention.log_sums);
    const Tensor dqkv = like(attention.qkv);
    const bool is_apart = !attention.keys_values.empty();
    if (is_apart) attention.keys_values_gradient = like(attention.keys_values);
    both_passes(dqkv, dout_, attention);
    Results results{fetch(attention.out), fetch(dqkv)};
    if (is_apart)
      std::ranges::copy(fetch(attention.keys_values_gradient),
                        std::back_inserter(results.gradients));
    return results;
  }

 private:
  Tensor like(Tensor other) { return scratch_.take(other.dtype, other.rows, other.cols); }

  Values fetch(Tensor tensor) const {
    Values values(tensor.size());
    download(queue_, view_of(values), tensor);
    return values;
  }

  Queue& queue_;
  Scratch scratch_;
  std::vector<std::int32_t> starts_ = document_starts();
  Attention attention_;
  Tensor dout_;
};

/// An error that CUDA calls sticky fails every later call of the process.
void expect_gpu_to_survive(const Queue& queue, const RunError& failure) {
  cudaGetLastError();
  if (cudaStreamSynchronize(queue.stream()) == cudaSuccess) return;
  throw RunError(
      "cuDNN's attention crashed on a small case, and left the GPU unusable for this job. Set "
      "ANYGRID_ATTENTION=blocked, or try a newer cuDNN. The error was: {}",
      failure.what());
}

}  // namespace

Attention check_case(const AttentionKind& kind) {
  const bool is_apart = kind.has_keys_apart;
  Attention attention = outline_of({.dtype = DType::bf16,
                                    .tokens = is_apart ? kLateQueries : 2 * kLength,
                                    .length = is_apart ? kLateQueries : kLength,
                                    .heads = kind.has_groups ? 4 : 2,
                                    .kv_heads = 2,
                                    .head_dim = kind.head_dim,
                                    .document_masking = kind.form != AttentionForm::causal,
                                    .deterministic = kind.deterministic,
                                    .window = kind.has_window ? kWindow : 0,
                                    .keys = is_apart ? kLength : 0});
  if (is_apart) attention.qkv = attention.out;  // It has only the queries.
  return attention;
}

std::string check_fused_attention(const Cudnn& cudnn, Products& products,
                                  const AttentionKind& kind) {
  std::string refusal = build_graphs(cudnn.graphs, kind.form, check_case(kind), Pieces::small);
  if (!refusal.empty()) return refusal;
  SmallCase small(cudnn, kind);
  const Results expected = small.run([&](Tensor dqkv, Tensor dout, const Attention& attention) {
    blocked_attention(cudnn.queue, products, attention);
    blocked_attention_backward(cudnn.queue, products, dqkv, dout, attention);
  });
  const auto fused = make_fused_attention(kind.form, cudnn, Pieces::small);
  Results found;
  try {
    found = small.run([&](Tensor dqkv, Tensor dout, const Attention& attention) {
      fused->forward(attention);
      fused->backward(dqkv, dout, attention);
    });
  } catch (const RunError& failure) {
    expect_gpu_to_survive(cudnn.queue, failure);
    return fmt::format("on a small case, {}", failure.what());
  }
  const double of_output = relative_error(found.out, expected.out);
  const double of_gradient = relative_error(found.gradients, expected.gradients);
  if (of_output < kTolerance && of_gradient < kTolerance) return "";
  return fmt::format("on a small case its output is off by {:.1f}% and its gradient by {:.1f}%",
                     100 * of_output, 100 * of_gradient);
}

}  // namespace anygrid::cuda
