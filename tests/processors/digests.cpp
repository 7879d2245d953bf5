// Prints a digest of the results of each operation of the CPU back end, and of the host's own
// arithmetic. It needs no library but fmt's headers, so that it builds for any processor.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <deque>

#include "anygrid/backend/devices.hpp"
#include "anygrid/core/random.hpp"
#include "anygrid/core/version.hpp"
#include "anygrid/model/rope.hpp"
#include "anygrid/optim/rate.hpp"
#include "backend/cpu/sizes.hpp"
#include "core/portable_math.hpp"

namespace anygrid {
namespace {

/// On both sides of every vector's width, and of the blocks that kernels cut.
constexpr std::array<Index, 8> kWidths = {1, 6, 8, 14, 16, 28, 66, 410};

/// One operation's operands. Its digest covers all of them, as they are at its end.
class Trial {
 public:
  Trial(Backend& backend, const char* name) : backend_(backend), name_(name) {}
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  ~Trial() {
    std::uint64_t digest = 0;
    for (const std::vector<std::uint64_t>& words : memory_)
      for (const std::uint64_t word : words) digest = combine(digest, word);
    fmt::print("{} {:016x}\n", name_, digest);
  }

  Backend* operator->() const { return &backend_; }

  Tensor zeros(Index rows, Index cols, DType dtype = DType::f32) {
    auto& words = memory_.emplace_back(ceil_div(rows * cols * size_of(dtype), 8));
    return {reinterpret_cast<std::byte*>(words.data()), dtype, rows, cols, cols};
  }

  /// Uniform in [-scale, scale].
  Tensor random(Index rows, Index cols, double scale = 1) {
    const Tensor values = zeros(rows, cols);
    for (Index at = 0; at < values.size(); ++at)
      values.as<float>()[at] = static_cast<float>(scale * (2 * uniform() - 1));
    return values;
  }

  Tensor integers(Index count, Range range) {
    const Tensor values = zeros(1, count, DType::i32);
    for (Index at = 0; at < count; ++at) {
      values.as<std::int32_t>()[at] =
          static_cast<std::int32_t>(range.begin + dice_.bits(draws_++) % range.size());
    }
    return values;
  }

  double uniform() { return dice_.uniform(draws_++); }
  void keep(double value) { memory_.push_back({std::bit_cast<std::uint64_t>(value)}); }

 private:
  Backend& backend_;
  const char* name_;
  RandomSequence dice_{0, name_};
  Index draws_ = 0;
  std::deque<std::vector<std::uint64_t>> memory_;
};

// The order in which arguments are evaluated is the compiler's choice, so each call below makes at
// most one operand.

void sums(Backend& backend) {
  Trial trial(backend, "add, add_bias, fold, copy and zero");
  for (const Index width : kWidths) {
    const Tensor x = trial.random(9, width);
    trial->add(x, x, trial.random(9, width, 1e-3));
    trial->add_bias(x, trial.random(1, width));
    for (const Write write : {Write::replace, Write::add})
      trial->fold(trial.random(1, width), x, write);
    trial->copy(trial.zeros(9, width), x);
    trial->zero(x.row_range({2, 3}));
  }
}

void products(Backend& backend) {
  Trial trial(backend, "matmul");
  for (const Index depth : {1, 31, 400, 801}) {
    for (const auto& [rows, cols] : {std::pair{1, 16}, {7, 32}, {53, 5}, {140, 70}}) {
      const Tensor a = trial.random(rows, depth);
      const Tensor b = trial.random(depth, cols);
      trial->matmul(trial.random(rows, cols), a, b, Write::add);
      trial->matmul(trial.zeros(rows, cols), transposed(a.matrix(depth, rows)), b, Write::replace);
      trial->matmul(trial.zeros(rows, cols), a, transposed(b.matrix(cols, depth)), Write::replace);
    }
  }
}

void embeddings(Backend& backend) {
  Trial trial(backend, "embed and embed_backward");
  for (const Index width : kWidths) {
    const Tensor tokens = trial.integers(40, {0, 12});
    const Tensor table = trial.random(7, width);
    trial->embed(trial.zeros(40, width), table, tokens, {3, 10});
    trial->embed_backward(table, trial.random(40, width), tokens, {3, 10}, 5);
  }
}

void norms(Backend& backend) {
  Trial trial(backend, "rms_norm, add_rms_norm and rms_norm_backward");
  for (const Index width : kWidths) {
    const Norm norm{trial.random(1, width), 1e-5F};
    const Tensor x = trial.random(70, 2 * width, 3);
    const Tensor dy = trial.random(70, 2 * width);
    trial->rms_norm(trial.zeros(70, 2 * width), x, norm);
    const Tensor sum = trial.zeros(70, 2 * width);
    trial->add_rms_norm(trial.zeros(70, 2 * width), sum, x, dy, norm);
    const Tensor dweight = trial.random(1, width);
    trial->rms_norm_backward(sum, Write::add, dweight, Write::add, dy, x, norm);
  }
}

void rotations(Backend& backend) {
  Trial trial(backend, "rope");
  for (const Index pairs : kWidths) {
    const Tensor positions = trial.integers(5, {0, 4});
    const Tensor angles = trial.random(4, 2 * pairs);
    for (const bool inverse : {false, true})
      trial->rope(trial.random(5, 4 * pairs), positions, angles, inverse);
  }
}

void attend(Trial& trial, Index length, Index dim, Index window, Index document) {
  const Index tokens = 2 * length;
  Attention attention{.qkv = trial.random(tokens, 4 * dim, 2),
                      .out = trial.zeros(tokens, 2 * dim),
                      .log_sums = trial.zeros(tokens, 2),
                      .heads = 2,
                      .kv_heads = 1,
                      .head_dim = dim,
                      .length = length,
                      .window = window,
                      .document_starts = trial.zeros(1, tokens, DType::i32)};
  for (Index at = 0; at < tokens; ++at) {
    attention.document_starts.as<std::int32_t>()[at] =
        static_cast<std::int32_t>(at % length / document * document);
  }
  trial->attention(attention);
  const Tensor dout = trial.random(tokens, 2 * dim);
  trial->attention_backward(trial.zeros(tokens, 4 * dim), dout, attention);

  attention.keys_values = trial.random(2 * (length + 9), 2 * dim);
  attention.query_offset = 9;
  attention.out = trial.zeros(tokens, 2 * dim);
  attention.log_sums = trial.zeros(tokens, 2);
  trial->attention(attention);
}

void attentions(Backend& backend) {
  Trial trial(backend, "attention and attention_backward");
  attend(trial, 1, 2, 0, 1);
  attend(trial, 19, 8, 0, 19);
  attend(trial, 150, 28, 0, 150);
  attend(trial, 210, 16, 37, 210);
  attend(trial, 130, 66, 0, 45);
}

void attention_of_parts(Backend& backend) {
  Trial trial(backend, "attention of a sequence's part, both ways");
  for (const Index window : {0, 45}) {
    const Range part{115, 220};
    const Range keys = Zigzag::keys_for(part, window);
    const Attention attention{.qkv = trial.random(part.size(), 56, 2),
                              .out = trial.zeros(part.size(), 56),
                              .log_sums = trial.zeros(part.size(), 2),
                              .heads = 2,
                              .kv_heads = 1,
                              .head_dim = 28,
                              .length = part.size(),
                              .window = window,
                              .keys_values = trial.random(keys.size(), 56),
                              .query_offset = part.begin,
                              .first_key = keys.begin,
                              .keys_values_gradient = trial.zeros(keys.size(), 56)};
    trial->attention(attention);
    const Tensor dout = trial.random(part.size(), 56);
    trial->attention_backward(trial.zeros(part.size(), 56), dout, attention);
  }
}

void gates(Backend& backend) {
  Trial trial(backend, "swiglu and swiglu_backward");
  for (const Index width : kWidths) {
    const Tensor gate_up = trial.random(3, 2 * width, 100.0 / static_cast<double>(width) + 2);
    trial->swiglu(trial.zeros(3, width), gate_up);
    trial->swiglu_backward(gate_up, trial.random(3, width));
  }
}

void mixtures(Backend& backend) {
  Trial trial(backend, "route, route_backward, gather_rows and dot_rows");
  for (const Index width : kWidths) {
    const Index chosen = std::min<Index>(width, 3);
    const Routing routing{trial.random(9, width + 1, 5), trial.zeros(9, chosen, DType::i32),
                          trial.zeros(9, chosen + 1), width % 4 == 0};
    trial->route(routing);
    const BalanceLoss balance{trial.random(2, width), trial.integers(9, {-1, 2}), 0.3F,
                              trial.zeros(1, 1, DType::f64)};
    trial->route_backward(routing, trial.random(9, chosen + 1), balance);
    const Tensor rows = trial.random(9, width);
    const Tensor sums = trial.zeros(9, width);
    const Tensor picks = trial.integers(routing.weights.size(), {-1, 9});
    trial->gather_rows(sums, rows, picks.matrix(9, chosen + 1), routing.weights);
    trial->dot_rows(trial.zeros(9, 1), rows, sums);
  }
}

/// Over two slices of the vocabulary.
void score(Trial& trial, Index tokens, Index hidden, Index words) {
  const Tensor x = trial.random(tokens, hidden);
  const Tensor labels = trial.integers(tokens, {-words / 4, 2 * words});
  const Tensor statistics = trial.zeros(2, 3 * tokens);
  // Its spare lanes hold leftovers, so the scratch is no part of the digest.
  const Index floats = cpu::head_scratch_floats(tokens, hidden, words);
  std::vector<float> scratch(2 * floats);
  std::vector<HeadSlice> slices;
  for (const Range slice : {Range{0, 1}, Range{1, 2}}) {
    slices.push_back({x, trial.random(words, hidden), labels, slice.scaled(words),
                      view_of(scratch).elements(slice.scaled(floats))});
    trial->head_statistics(statistics.row_range(slice).matrix(tokens, 3), slices.back());
  }
  const Tensor log_sums = trial.zeros(1, tokens);
  trial->cross_entropy(trial.zeros(1, 1, DType::f64), log_sums, statistics, labels, 0.01F);
  for (const HeadSlice& slice : slices) {
    const Tensor dweight = trial.random(words, hidden);
    trial->head_backward(trial.zeros(tokens, hidden), dweight, Write::add, slice, log_sums, 0.01F);
  }
}

void heads(Backend& backend) {
  Trial trial(backend, "head_statistics, cross_entropy and head_backward");
  score(trial, 5, 6, 7);
  score(trial, 41, 16, 300);
  score(trial, 37, 66, 900);
}

void reductions(Backend& backend) {
  Trial trial(backend, "add_squares, bin_squares and add_checksum");
  for (const Index count : {1, 37, 40'001}) {
    const Tensor x = trial.random(1, count);
    trial->add_squares(trial.zeros(1, 1, DType::f64), x);
    trial->bin_squares(trial.zeros(1, kSquareBins, DType::u64), x);
    trial->add_checksum(trial.zeros(1, 2, DType::u64), x, 5, count);
  }
}

void updates(Backend& backend) {
  Trial trial(backend, "adamw");
  AdamStep step{0.01F, 0.9F, 0.95F, 0.1F, 0.05F, 1e-8F, 0.1F, 0.19F, 0.0975F, 0.3F};
  for (const Index count : kWidths) {
    const AdamTensors state{trial.random(1, count), trial.zeros(1, count), trial.zeros(1, count),
                            trial.random(1, count)};
    for (int repeat = 0; repeat < 3; ++repeat) trial->adamw(state, step);
  }
  // Idle moments decay through the smallest normal number, where processors flush differently.
  constexpr Index kCount = 64;
  for (int percent = 60; percent < 100; ++percent) {
    step.beta2 = static_cast<float>(percent) / 100;
    step.one_minus_beta1 = 1 - step.beta2;
    const AdamTensors idle{trial.random(1, kCount), trial.zeros(1, kCount), trial.zeros(1, kCount),
                           trial.zeros(1, kCount)};
    const auto middle = std::bit_cast<std::int32_t>(0x1p-126F / step.beta2);
    for (std::int32_t at = 0; at < kCount; ++at) {
      idle.exp_avg.as<float>()[at] = idle.exp_avg_sq.as<float>()[at] =
          std::bit_cast<float>(middle + at - std::int32_t{kCount / 2});
    }
    trial->adamw(idle, step);
  }
}

void host_arithmetic(Backend& backend) {
  Trial trial(backend, "initial weights, RoPE's table, rates and elementary functions");
  const Tensor weights = trial.zeros(1, 5001);
  RandomSequence(1, "weights").fill_normal({weights.as<float>(), 5001}, 3, 0.02);
  ModelConfig model{.head_dim = 32};
  model.rope_theta = 500'000;
  model.rope_scaling = {.kind = RopeScaling::Kind::yarn, .factor = 4, .original_length = 64};
  for (const float value : rope_angles(model, 256)) trial.keep(value);
  for (Index step = 1; step < 1000; ++step) {
    trial.keep(learning_rate(
        {.minimum = 0, .decay = RateSchedule::Decay::cosine, .decay_steps = 999}, step));
    trial.keep(portable::pow(0.95, static_cast<double>(step)));
    trial.keep(portable::log(portable::exp(1400 * trial.uniform() - 700) * 3));
  }
}

}  // namespace
}  // namespace anygrid

int main() {
  using namespace anygrid;
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  backend->prepare({.hidden = 410, .head_dim = 66});
  fmt::print(stderr, "{}\n", backend->description());
  fmt::print("arithmetic {}\n", kArithmeticVersion);
  for (const auto run :
       {sums, products, embeddings, norms, rotations, attentions, attention_of_parts, gates,
        mixtures, heads, reductions, updates, host_arithmetic})
    run(*backend);
}
