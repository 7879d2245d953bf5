// The cases of every back-end operation. Each is run on the reference and on the device. The shapes
// reach the kernels' whole vectors, tails and several blocks with vectors of 4, 8 and 16 floats.

#include "operations.hpp"

#include <array>
#include <cmath>

#include "anygrid/backend/devices.hpp"
#include "anygrid/core/hash.hpp"

namespace anygrid::checks {
namespace {

struct Extent {
  Index rows;
  Index cols;
};

// Nothing, one value, no multiple of any vector width, whole vectors, rows wider than a block of
// threads, and enough work to be shared out.
constexpr std::array<Extent, 6> kExtents = {
    {{0, 8}, {1, 1}, {7, 37}, {5, 64}, {3, 2056}, {131, 515}}};
constexpr int kSizes = kExtents.size();
constexpr std::array kWrites = {Write::replace, Write::add};
constexpr std::array kFloatKinds = {Kind::compute, Kind::f32};

Tensor whole_numbers(Trial& trial, Index count, Range range) {
  return trial.filled(Kind::i32, 1, count, [&](Index i) {
    return static_cast<double>(range.begin + static_cast<Index>(mix(i + 1) % range.size()));
  });
}

void try_zero_and_copy(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  for (const Kind to : kFloatKinds) {
    trial.backend().zero(trial.output(rows, cols, Write::replace, to));
    for (const Kind from : kFloatKinds) {
      const Tensor in = trial.random(rows, cols, 3, from);
      trial.backend().copy(trial.output(rows, cols, Write::replace, to), in);
    }
  }
  trial.backend().zero(trial.output(1, cols, Write::replace, Kind::f64));
}

void try_add(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  for (const Kind kind : kFloatKinds) {
    const Tensor a = trial.random(rows, cols, 1, kind);
    const Tensor b = trial.random(rows, cols, 9, kind);
    trial.backend().add(trial.output(rows, cols, Write::replace, kind), a, b);
    trial.backend().add(number % 2 == 0 ? a : b, a, b);
  }
}

void try_fold(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  for (const Kind of_terms : kFloatKinds) {
    const Tensor terms = trial.random(rows, cols, 5, of_terms);
    for (const Kind of_sum : kFloatKinds) {
      for (const Write write : kWrites) {
        trial.backend().fold(trial.output(1, cols, write, of_sum), terms, write);
      }
    }
  }
}

void try_add_bias(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  const Tensor bias = trial.random(1, cols);
  trial.backend().add_bias(trial.random(rows, cols), bias);
}

// m, n, k. A micro-batch without tokens has m = 0 going forward, and k = 0 for a weight's gradient.
// The CPU has a short cut for n of two vectors, and cuts the last case along both n and k.
constexpr std::array<std::array<Index, 3>, 11> kProducts = {{{0, 8, 8},
                                                             {5, 8, 0},
                                                             {1, 1, 1},
                                                             {2, 8, 5},
                                                             {3, 16, 9},
                                                             {4, 32, 11},
                                                             {7, 13, 37},
                                                             {32, 48, 64},
                                                             {1, 67, 530},
                                                             {131, 270, 41},
                                                             {5, 197, 755}}};

/// The CPU has separate code for each height of a tile, so each follows as a further case.
constexpr int kTileHeights = 8;

std::array<Index, 3> product_sizes(Index number) {
  const Index listed = std::ssize(kProducts);
  if (number < listed) return kProducts[number];
  return {number - listed + 1, 37, 9};
}

constexpr int kProductSizes = kProducts.size() + kTileHeights;

/// cuBLASLt has been seen to lose the last k mod 64 terms of this sum when it splits it. With ones,
/// a float32 output counts the terms.
void try_long_sum(Trial& trial, int form) {
  constexpr Index kSide = 32;
  constexpr Index kTerms = 11'528;
  const auto ones = [&](Index rows, Index cols) {
    return trial.filled(Kind::compute, rows, cols, [](Index) { return 1.0; });
  };
  const Operand a = form == 1 ? transposed(ones(kTerms, kSide)) : ones(kSide, kTerms);
  const Operand b = form == 2 ? transposed(ones(kSide, kTerms)) : ones(kTerms, kSide);
  trial.backend().matmul(trial.output(kSide, kSide, Write::replace, Kind::f32), a, b,
                         Write::replace);
}

void try_matmul(Trial& trial, int number) {
  const int form = number % 3;
  if (number / 3 == kProductSizes) return try_long_sum(trial, form);
  const auto [m, n, k] = product_sizes(number / 3);
  const Operand a = form == 1 ? transposed(trial.random(k, m)) : trial.random(m, k);
  const Operand b = form == 2 ? transposed(trial.random(n, k)) : trial.random(k, n);
  for (const Kind kind : kFloatKinds) {
    for (const Write write : kWrites) {
      trial.backend().matmul(trial.output(m, n, write, kind), a, b, write);
    }
  }
}

// Tokens repeat, and some fall outside this slice of the vocabulary.
constexpr Range kSlice{5, 16};
constexpr Range kAllTokens{0, 19};

void try_embed(Trial& trial, int number) {
  const auto [count, hidden] = kExtents[number];
  const Tensor table = trial.random(kSlice.size(), hidden);
  const Tensor tokens = whole_numbers(trial, count, kAllTokens);
  for (const Kind kind : kFloatKinds) {
    trial.backend().embed(trial.output(count, hidden, Write::replace, kind), table, tokens, kSlice);
  }
}

void try_embed_backward(Trial& trial, int number) {
  const auto [count, hidden] = kExtents[number];
  const Tensor dy = trial.random(count, hidden);
  const Tensor tokens = whole_numbers(trial, count, kAllTokens);
  for (const Index skipped : {-1, 9}) {
    const Tensor dtable = trial.output(kSlice.size(), hidden, Write::add, Kind::f32);
    trial.backend().embed_backward(dtable, dy, tokens, kSlice, skipped);
  }
}

// Tokens, groups in a row (more than one for the norms of heads), and the width of each.
constexpr std::array<std::array<Index, 3>, 8> kNorms = {{{0, 1, 8},
                                                         {2, 1, 3},
                                                         {7, 1, 37},
                                                         {5, 1, 64},
                                                         {3, 1, 2056},
                                                         {131, 1, 515},
                                                         {9, 3, 10},
                                                         {70, 4, 64}}};

void try_rms_norm(Trial& trial, int number) {
  const auto [rows, groups, width] = kNorms[number];
  const Norm norm{trial.random(1, width, 2), 1e-5F};
  // Epsilon matters at the second scale.
  for (const double scale : {3.0, 3e-3}) {
    const Tensor x = trial.random(rows, groups * width, scale);
    trial.backend().rms_norm(trial.output(rows, x.cols), x, norm);
  }
}

void try_add_rms_norm(Trial& trial, int number) {
  const auto [rows, groups, width] = kNorms[number];
  const Norm norm{trial.random(1, width, 2), 1e-5F};
  const Tensor a = trial.random(rows, groups * width);
  const Tensor b = trial.random(rows, a.cols);
  const Tensor sum = trial.output(rows, a.cols);
  const Tensor fused = trial.output(rows, a.cols);
  const Tensor apart = trial.output(rows, a.cols);
  trial.backend().add_rms_norm(fused, sum, a, b, norm);
  trial.backend().add(a, a, b);
  trial.backend().rms_norm(apart, a, norm);
  trial.expect_same(sum, a);
  trial.expect_same(fused, apart);
}

void try_rms_norm_backward(Trial& trial, int number) {
  const auto [rows, groups, width] = kNorms[number];
  const Norm norm{trial.random(1, width, 2), 1e-3F};
  const Tensor x = trial.random(rows, groups * width, 0.2);
  const Tensor dy = trial.random(rows, x.cols);
  const auto run = [&](const Tensor& dx, Write write_dx, Write write_dweight) {
    const Tensor dweight = trial.output(1, norm.weight.cols, write_dweight, Kind::f32);
    trial.backend().rms_norm_backward(dx, write_dx, dweight, write_dweight, dy, x, norm);
  };
  run(trial.output(rows, x.cols, Write::add), Write::add, Write::replace);
  run(trial.output(rows, x.cols), Write::replace, Write::add);
  run(dy, Write::replace, Write::replace);
}

// Tokens, heads, head size.
constexpr std::array<std::array<Index, 3>, 6> kRotations = {
    {{0, 2, 8}, {1, 1, 2}, {13, 3, 10}, {7, 2, 42}, {9, 2, 64}, {150, 5, 48}}};

void try_rope(Trial& trial, int number) {
  const auto [count, heads, size] = kRotations[number];
  const Tensor angles = trial.random(23, size, 1, Kind::f32);
  const Tensor positions = whole_numbers(trial, count, {0, angles.rows});
  for (const bool inverse : {false, true}) {
    trial.backend().rope(trial.random(count, heads * size), positions, angles, inverse);
  }
}

void try_swiglu(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  // exp overflows at the second scale.
  for (const double scale : {4.0, 120.0}) {
    const Tensor gate_up = trial.random(rows, 2 * cols, scale);
    trial.backend().swiglu(trial.output(rows, cols), gate_up);
    trial.backend().swiglu_backward(gate_up, trial.random(rows, cols));
  }
}

struct HeadCase {
  Index tokens, hidden, vocabulary, slices;
  float z_loss;
};

// The CPU keeps the logits if hidden > 32, in blocks of 768 words. Otherwise its blocks have 96,
// and a thread takes several in turn if there are more than 64.
constexpr std::array<HeadCase, 8> kHeads = {{{0, 8, 9, 1, 0},
                                             {1, 3, 2, 2, 0},
                                             {13, 37, 67, 1, 0},
                                             {13, 37, 67, 3, 0.05F},
                                             {32, 64, 256, 2, 0},
                                             {21, 24, 1099, 1, 1e-2F},
                                             {35, 33, 803, 1, 1e-2F},
                                             {5, 6, 6200, 1, 0}}};

void try_head(Trial& trial, int number) {
  const HeadCase sizes = kHeads[number];
  const Index count = sizes.tokens;
  Backend& backend = trial.backend();
  const Tensor x = trial.random(count, sizes.hidden, 1.5);
  const Tensor labels = trial.filled(Kind::i32, 1, count, [&](Index i) {
    const Index label = i == 0 ? sizes.vocabulary - 1 : i * i * 7 % sizes.vocabulary;
    return i % 5 == 3 ? -1.0 : static_cast<double>(label);
  });
  const Tensor statistics = trial.output(1, sizes.slices * 3 * count, Write::replace, Kind::f32);
  std::vector<HeadSlice> slices;
  for (Index part = 0; part < sizes.slices; ++part) {
    const Range words = Partition{sizes.vocabulary, sizes.slices}[part];
    const Tensor weight = trial.random(words.size(), sizes.hidden, 2 / std::sqrt(sizes.hidden));
    const Tensor scratch = trial.scratch(head_scratch_bytes(backend.device(), trial.compute_type(),
                                                            count, sizes.hidden, words.size()));
    slices.push_back({x, weight, labels, words, scratch});
    backend.head_statistics(statistics.matrix(count, 3, part * 3 * count), slices.back());
  }
  const Tensor loss = trial.output(1, 1, Write::add, Kind::f64);
  const Tensor log_sums = trial.output(1, count, Write::replace, Kind::f32);
  backend.cross_entropy(loss, log_sums, statistics.matrix(sizes.slices, 3 * count), labels,
                        sizes.z_loss);
  for (Index part = 0; part < sizes.slices; ++part) {
    const Write write = kWrites[(number + part) % 2];
    const Tensor dx = trial.output(count, sizes.hidden, Write::replace, kFloatKinds[part % 2]);
    const Tensor dweight = trial.output(slices[part].weight.rows, sizes.hidden, write, Kind::f32);
    backend.head_backward(dx, dweight, write, slices[part], log_sums, sizes.z_loss);
  }
}

void try_add_squares(Trial& trial, int number) {
  const Tensor x = trial.random(1, kExtents[number].rows * kExtents[number].cols, 2, Kind::f32);
  trial.backend().add_squares(trial.output(1, 1, Write::add, Kind::f64), x);
}

/// Reaches every exponent, zero and subnormal numbers included.
double far_flung(Index i) {
  const auto fraction = static_cast<double>(mix(i + 1) >> 40U) * 0x1p-23 - 1;
  return std::ldexp(fraction, static_cast<int>(i * 37 % 283) - 156);
}

void try_bin_squares(Trial& trial, int number) {
  const Index count = kExtents[number].rows * kExtents[number].cols;
  const Tensor bins = trial.filled(Kind::u64, 1, kSquareBins, [](Index i) { return 3.0 * i; });
  trial.backend().bin_squares(bins, trial.filled(Kind::f32, 1, count, far_flung));
  trial.backend().bin_squares(bins, trial.random(1, count, 1, Kind::f32));
}

void try_add_checksum(Trial& trial, int number) {
  const auto [rows, cols] = kExtents[number];
  const Tensor values = trial.filled(
      Kind::f32, rows, cols, [](Index i) { return i % 101 == 50 ? -INFINITY : far_flung(i); });
  const Tensor result = trial.filled(Kind::u64, 1, 2, [](Index i) { return 7.0 + i; });
  trial.backend().add_checksum(result, values, (Index{1} << 33) + 5, (Index{1} << 31) + 11);
  trial.backend().add_checksum(result, values, 0, cols);
}

void try_adamw(Trial& trial, int number) {
  const Index count = kExtents[number].rows * kExtents[number].cols;
  const AdamStep step{0.1F, 0.9F, 0.95F, 0.1F, 0.05F, 1e-2F, 0.3F, 0.271F, 0.142625F, 0.7F};
  const Tensor gradient = trial.random(1, count, 1, Kind::f32);
  const auto make_state = [&](Index shift) {
    return trial.filled(Kind::f32, 1, count, [&](Index i) {
      return static_cast<double>(mix(i + shift) % 1000) / 1000 - (shift == 0 ? 0 : 0.5);
    });
  };
  AdamTensors whole{make_state(1), make_state(2), make_state(0), gradient};
  const AdamTensors cut{make_state(1), make_state(2), make_state(0), gradient};
  const Tensor rounded = trial.output(1, count);
  if (rounded.dtype == DType::bf16) whole.rounded = rounded;
  trial.backend().adamw(whole, step);
  if (whole.rounded.empty()) trial.backend().copy(rounded, whole.weights);

  for (const Range part : {Range{0, count / 3}, Range{count / 3, count}}) {
    trial.backend().adamw({cut.weights.elements(part), cut.exp_avg.elements(part),
                           cut.exp_avg_sq.elements(part), gradient.elements(part)},
                          step);
  }
  const Tensor converted = trial.output(1, count);
  trial.backend().copy(converted, cut.weights);
  trial.expect_same(whole.weights, cut.weights);
  trial.expect_same(whole.exp_avg, cut.exp_avg);
  trial.expect_same(whole.exp_avg_sq, cut.exp_avg_sq);
  trial.expect_same(rounded, converted);
}

}  // namespace

std::vector<Operation> all_operations() {
  return {{"zero, copy", Precision::exact, kSizes, try_zero_and_copy},
          {"add", Precision::exact, kSizes, try_add},
          {"fold", Precision::exact, kSizes, try_fold},
          {"add_bias", Precision::exact, kSizes, try_add_bias},
          {"matmul", Precision::rounded, 3 * (kProductSizes + 1), try_matmul},
          {"embed", Precision::exact, kSizes, try_embed},
          {"embed_backward", Precision::exact, kSizes, try_embed_backward},
          {"rms_norm", Precision::rounded, kNorms.size(), try_rms_norm},
          {"add_rms_norm", Precision::rounded, kNorms.size(), try_add_rms_norm},
          {"rms_norm_backward", Precision::rounded, kNorms.size(), try_rms_norm_backward},
          {"rope", Precision::rounded, kRotations.size(), try_rope},
          attention_cases(),
          cached_attention_cases(),
          part_attention_cases(),
          {"swiglu, both ways", Precision::rounded, kSizes, try_swiglu},
          router_cases(),
          row_cases(),
          {"head and loss, both ways", Precision::chained, kHeads.size(), try_head},
          {"add_squares", Precision::rounded, kSizes, try_add_squares},
          {"bin_squares", Precision::exact, kSizes, try_bin_squares},
          {"add_checksum", Precision::exact, kSizes, try_add_checksum},
          {"adamw", Precision::rounded, kSizes, try_adamw}};
}

}  // namespace anygrid::checks
