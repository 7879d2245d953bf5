// The forms of attention, through the back end's interface and from inside.

#include <boost/test/unit_test.hpp>

#include <set>

#include "anygrid/backend/devices.hpp"
#include "anygrid/core/random.hpp"
#include "backend/cuda/fused_attention.hpp"
#include "backend/reference/reference.hpp"
#include "selftest/trial.hpp"
#include "setting.hpp"
#include "stand_in/sdpa.hpp"
#include "support/scratch.hpp"

namespace anygrid::checks {
namespace {

using test::contains;

StepShape masked(bool deterministic, Index window = 0) {
  return {.dtype = DType::bf16,
          .tokens = 3 * 136,
          .length = 136,
          .hidden = 48,
          .heads = 3,
          .kv_heads = 1,
          .head_dim = 16,
          .intermediate = 96,
          .document_masking = true,
          .deterministic = deterministic,
          .window = window,
          .every_layer_has_window = window > 0};
}

/// Both passes over documents of about this length.
void attend(Trial& trial, const StepShape& shape, double mean_length) {
  const RandomSequence random(shape.tokens, "documents");
  std::vector<std::int32_t> starts;
  for (Index token = 0; token < std::max(shape.tokens, shape.keys); ++token) {
    const auto position = static_cast<std::int32_t>(token % cuda::keys_of(shape));
    const bool is_first = position == 0 || random.uniform(token) * mean_length < 1;
    starts.push_back(is_first ? position : starts.back());
  }
  starts.erase(starts.begin(), starts.end() - shape.tokens);
  Attention attention = cuda::outline_of(shape);
  if (shape.keys > 0) {
    attention.qkv = attention.out;
    attention.keys_values = trial.random(shape.keys, attention.keys_values.cols, 1.7);
    attention.keys_values_gradient = trial.output(shape.keys, attention.keys_values.cols);
  }
  attention.qkv = trial.random(shape.tokens, attention.qkv.cols, 1.7);
  attention.out = trial.output(shape.tokens, attention.out.cols);
  attention.log_sums.data = trial.scratch(attention.log_sums.bytes()).data;
  attention.document_starts =
      trial.filled(Kind::i32, 1, shape.tokens, [&](Index token) { return starts[token]; });
  attention.host_document_starts = starts;
  trial.backend().attention(attention);
  const Tensor dout = trial.random(shape.tokens, attention.out.cols);
  trial.backend().attention_backward(trial.output(shape.tokens, attention.qkv.cols), dout,
                                     attention);
  trial.fetch();
}

void expect_like_the_reference(Backend& gpu, const StepShape& shape, double mean_length,
                               Placement placement = Placement::packed) {
  ReferenceBackend reference;
  Trial expected(reference, shape.dtype, Placement::packed);
  Trial found(gpu, shape.dtype, placement);
  attend(expected, shape, mean_length);
  attend(found, shape, mean_length);
  Outcome outcome;
  BOOST_TEST(
      test::error_of([&] { found.compare_with(expected, Precision::chained, outcome); }) == "",
      "documents of about " << mean_length << " tokens");
}

/// Notes which heads of which sequences each backward graph is given.
struct RecordedGraphs final : cuda::CudnnGraphs {
  Index version() const override { return 0; }
  const std::string& build(const cuda::GraphShape& /*shape*/) override { return no_refusal; }

  void run(const cuda::GraphShape& shape, const cuda::GraphTensors& given) override {
    const Index d = shape.head_dim;
    const Index offset = given.inputs.q.as<std::uint16_t>() - whole.qkv.as<std::uint16_t>();
    const Index token = offset / shape.qkv_stride;
    const Index head = offset % shape.qkv_stride / d;
    const Index kv_head = head * whole.kv_heads / whole.heads;
    const auto is_at = [&](Tensor part, Tensor all, Index first_head) {
      return part.as<std::uint16_t>() == all.row<std::uint16_t>(token) + first_head * d;
    };
    for (const auto& [parts, all] :
         {std::pair(given.inputs, whole.qkv), std::pair(given.gradients, dqkv)}) {
      BOOST_TEST(is_at(parts.q, all, head));
      BOOST_TEST(is_at(parts.k, all, whole.heads + kv_head));
      BOOST_TEST(is_at(parts.v, all, whole.heads + whole.kv_heads + kv_head));
    }
    BOOST_TEST((is_at(given.out, whole.out, head) && is_at(given.dout, dout, head)));
    BOOST_TEST(given.log_sums.as<float>() - whole.log_sums.as<float>() ==
               token * whole.heads + head * whole.length);
    BOOST_TEST((shape.batch == 1 || shape.heads == whole.heads));
    BOOST_TEST(2 * shape.batch * shape.heads * shape.length * shape.length <= Index{1} << 30U);
    for (Index i = 0; i < shape.batch * shape.heads; ++i) {
      heads_done.insert(token / whole.length * whole.heads + head + i);
    }
  }

  Attention whole;
  Tensor dqkv;
  Tensor dout;
  std::multiset<Index> heads_done;
  std::string no_refusal;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(attention_forms)

// Documents of one token take four calls of the ragged form, and the bias changes every time.
BOOST_AUTO_TEST_CASE(documents_and_windows_match_the_reference) {
  for (const auto& [deterministic, name] :
       {std::pair(true, "(document bias)"), std::pair(false, "(ragged, not deterministic)")}) {
    const auto gpu = make_cuda_backend(0);
    for (const Index window : {0, 21}) {
      StepShape shape = masked(deterministic, window);
      gpu->prepare(shape);
      BOOST_TEST(gpu->description().ends_with(name));
      BOOST_TEST(gpu->fingerprint().ends_with(name));
      for (const double mean_length : {40.0, 1.0, 1e9, 9.0})
        expect_like_the_reference(*gpu, shape, mean_length);
      shape.tokens = shape.length;
      expect_like_the_reference(*gpu, shape, 2, Placement::awkward);
    }
    BOOST_TEST(gpu->warnings().empty());
  }
}

// The first document begins before the first query, or with it.
BOOST_AUTO_TEST_CASE(a_late_part_matches_the_reference) {
  for (const bool deterministic : {true, false}) {
    const auto gpu = make_cuda_backend(0);
    for (const Index window : {0, 21}) {
      StepShape shape = masked(deterministic, window);
      shape.tokens = shape.length;
      shape.keys = shape.length + 72;
      gpu->prepare(shape);
      BOOST_TEST(contains(gpu->description(), deterministic ? "(document bias" : "(ragged"));
      for (const double mean_length : {40.0, 1.0, 1e9})
        expect_like_the_reference(*gpu, shape, mean_length);
      expect_like_the_reference(*gpu, shape, 9, Placement::awkward);
    }
    BOOST_TEST(gpu->warnings().empty());
  }
}

BOOST_AUTO_TEST_CASE(more_documents_later_load_no_kernel) {
  const auto gpu = make_cuda_backend(0);
  gpu->prepare(masked(false));
  expect_like_the_reference(*gpu, masked(false), 1e9);
  const Index loaded = stand_in::loaded_graphs();
  for (const double mean_length : {20.0, 10.0, 5.0, 1.0})
    expect_like_the_reference(*gpu, masked(false), mean_length);
  BOOST_TEST(stand_in::loaded_graphs() == loaded);
}

BOOST_AUTO_TEST_CASE(the_bias_stands_in_for_a_refused_ragged_form) {
  for (const auto& [fault, reason] : {std::pair("cudnn-refuses-ragged", "\"no engine\""),
                                      std::pair("cudnn-old", "needs cuDNN 9.18")}) {
    const test::Setting setting("STAND_IN_FAULT", fault);
    const auto gpu = make_cuda_backend(0);
    gpu->prepare(masked(false));
    BOOST_TEST(contains(gpu->fingerprint(), "(document bias, not deterministic)"));
    BOOST_TEST_REQUIRE(gpu->warnings().size() == 1);
    BOOST_TEST(contains(gpu->warnings()[0], reason));
    BOOST_TEST(contains(gpu->warnings()[0], "skips no scores between documents"));
    expect_like_the_reference(*gpu, masked(false), 30);
  }
}

BOOST_AUTO_TEST_CASE(the_check_at_start_up_finds_each_fault) {
  for (const auto& [fault, reason] :
       {std::pair("cudnn-drops-tiles", "its output is off by"),
        std::pair("cudnn-misplaces-pieces", "its output is off by 0."),
        std::pair("cudnn-reads-workspace", "nan%"),
        std::pair("cudnn-fails", "the launch failed")}) {
    const test::Setting setting("STAND_IN_FAULT", fault);
    const auto gpu = make_cuda_backend(0);
    gpu->prepare({DType::bf16, 16, 8, 8, 1, 1, 8, 8, 8});
    BOOST_TEST(gpu->fingerprint().ends_with("blocked attention"), fault);
    BOOST_TEST_REQUIRE(gpu->warnings().size() == 1);
    BOOST_TEST(contains(gpu->warnings()[0], reason), gpu->warnings()[0]);
    BOOST_TEST(contains(gpu->warnings()[0], "several times as long"));
  }
}

BOOST_AUTO_TEST_CASE(the_limit_on_cudnns_work_space_is_in_the_fingerprint) {
  const std::string usual = make_cuda_backend(0)->fingerprint();
  const test::Setting limit("CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT", "0");
  BOOST_TEST(make_cuda_backend(0)->fingerprint() != usual);
}

BOOST_AUTO_TEST_CASE(attention_memory_is_bounded_at_any_length) {
  for (Index length = 1024; length <= 1 << 20; length *= 2) {
    StepShape shape{DType::bf16, length, length, 4096, 32, 8, 128, 14336, 128256};
    const Index linear = 80'000 * length;
    BOOST_TEST(workspace_bytes(Device::cuda, shape, 1) < (Index{9} << 30U) + linear);
    shape.document_masking = true;
    BOOST_TEST(workspace_bytes(Device::cuda, shape, 1) < (Index{11} << 30U) + linear);
    shape.deterministic = false;
    BOOST_TEST(workspace_bytes(Device::cuda, shape, 1) < (Index{3} << 30U) + linear);
  }
}

BOOST_AUTO_TEST_CASE(the_fused_backward_pass_takes_each_head_once) {
  cuda::Queue queue;
  cuda::Uploader uploader(queue);
  // Pieces of three sequences and then two; of two KV heads and then one.
  for (const auto& [sequences, length] : {std::pair<Index, Index>{5, 4096}, {2, 8192}}) {
    const Index tokens = sequences * length;
    std::vector<Allocation> memory;
    const auto take = [&](DType dtype, Index cols) {
      memory.push_back(cuda::require_device(tokens * cols * size_of(dtype), "a test"));
      return Tensor{memory.back().get(), dtype, tokens, cols, cols};
    };
    RecordedGraphs graphs;
    graphs.whole = {
        take(DType::bf16, 15 * 8), take(DType::bf16, 9 * 8), take(DType::f32, 9), 9, 3, 8, length};
    graphs.dqkv = take(DType::bf16, 15 * 8);
    graphs.dout = take(DType::bf16, 9 * 8);
    cuda::make_dense_attention({queue, uploader, graphs}, cuda::Pieces::large)
        ->backward(graphs.dqkv, graphs.dout, graphs.whole);
    BOOST_TEST(std::ssize(graphs.heads_done) == sequences * 9);
    for (Index head = 0; head < sequences * 9; ++head)
      BOOST_TEST(graphs.heads_done.count(head) == 1);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::checks
