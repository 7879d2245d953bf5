// The cases of attention. Their lengths straddle the CPU's tiles of 64 queries and 96 keys, and the
// GPU's blocks of 64 or 256 queries.

#include <array>
#include <cmath>

#include "anygrid/core/random.hpp"
#include "operations.hpp"

namespace anygrid::checks {
namespace {

struct AttentionCase {
  Index sequences, length, heads, kv_heads, head_dim, window;
  Index document_length;  ///< 0 for no masking.
};

constexpr std::array<AttentionCase, 12> kAttentions = {{{0, 8, 2, 1, 8, 0, 0},
                                                        {3, 1, 1, 1, 2, 0, 0},
                                                        {2, 19, 6, 2, 10, 0, 0},
                                                        {2, 19, 2, 2, 8, 1, 0},
                                                        {2, 37, 3, 1, 16, 5, 11},
                                                        {1, 150, 2, 1, 12, 70, 0},
                                                        {1, 150, 1, 1, 12, 0, 67},
                                                        {1, 261, 1, 1, 8, 0, 0},
                                                        {2, 64, 4, 2, 64, 0, 0},
                                                        {1, 72, 2, 1, 128, 40, 0},
                                                        {3, 72, 4, 2, 64, 0, 29},
                                                        {1, 136, 2, 1, 128, 40, 50}}};

struct CacheCase {
  AttentionCase queries;
  Index query_offset;
  Index unused_keys;  ///< In each sequence, after the last query.
};

constexpr std::array<CacheCase, 7> kCaches = {{{{0, 1, 2, 1, 8, 0, 0}, 3, 0},
                                               {{2, 1, 1, 1, 2, 0, 0}, 0, 4},
                                               {{3, 1, 6, 2, 10, 0, 0}, 200, 7},
                                               {{2, 19, 2, 2, 8, 5, 0}, 93, 0},
                                               {{2, 13, 3, 1, 37, 0, 29}, 50, 1},
                                               {{2, 70, 2, 1, 12, 90, 131}, 101, 30},
                                               {{1, 16, 4, 2, 64, 0, 0}, 32, 16}}};

/// A part of a sequence that context parallelism has cut.
struct PartCase {
  AttentionCase queries;
  Index query_offset;
};

constexpr std::array<PartCase, 9> kParts = {{{{1, 1, 2, 1, 8, 0, 0}, 3},
                                             {{2, 19, 6, 2, 10, 0, 0}, 0},
                                             {{2, 70, 2, 1, 12, 0, 0}, 131},
                                             {{1, 67, 3, 1, 16, 90, 0}, 213},
                                             {{2, 13, 2, 2, 37, 25, 29}, 50},
                                             {{1, 72, 4, 2, 64, 0, 0}, 136},
                                             {{1, 16, 2, 1, 128, 40, 0}, 104},
                                             {{2, 24, 4, 2, 64, 0, 29}, 48},
                                             {{1, 72, 2, 1, 128, 40, 50}, 120}}};

/// Inputs of this size make a few keys matter much more than the others.
constexpr double kInputScale = 1.7;

/// Prepares the back end, and makes all operands but the keys and values of a cache.
Attention prepare_attention(Trial& trial, const AttentionCase& sizes, Index qkv_heads,
                            Index query_offset) {
  const Index count = sizes.sequences * sizes.length;
  const Index width = sizes.heads * sizes.head_dim;
  const Index keys = query_offset + sizes.length;
  trial.backend().prepare({.dtype = trial.compute_type(),
                           .tokens = std::max(count, keys),
                           .length = keys,
                           .hidden = width,
                           .heads = sizes.heads,
                           .kv_heads = sizes.kv_heads,
                           .head_dim = sizes.head_dim,
                           .intermediate = width,
                           .vocabulary = width,
                           .document_masking = sizes.document_length > 0,
                           .window = sizes.window,
                           .every_layer_has_window = true});
  Attention attention{.qkv = trial.random(count, qkv_heads * sizes.head_dim, kInputScale),
                      .out = trial.output(count, width),
                      .heads = sizes.heads,
                      .kv_heads = sizes.kv_heads,
                      .head_dim = sizes.head_dim,
                      .length = sizes.length,
                      .window = sizes.window,
                      .query_offset = query_offset};
  const Index sums = count * sizes.heads;
  attention.log_sums = {trial.scratch(sums * size_of(DType::f32)).data, DType::f32, 1, sums, sums};
  if (sizes.document_length == 0) return attention;
  attention.document_starts = trial.filled(Kind::i32, 1, count, [&](Index token) {
    const Index position = query_offset + token % sizes.length;
    const Index in_document = (query_offset + token) % sizes.document_length;
    return static_cast<double>(std::max<Index>(0, position - in_document));
  });
  return attention;
}

void try_attention(Trial& trial, int number) {
  const AttentionCase sizes = kAttentions[number];
  const Attention attention = prepare_attention(trial, sizes, sizes.heads + 2 * sizes.kv_heads, 0);
  trial.backend().attention(attention);
  const Tensor dout = trial.random(attention.out.rows, attention.out.cols);
  trial.backend().attention_backward(trial.output(dout.rows, attention.qkv.cols), dout, attention);
}

void try_cached_attention(Trial& trial, int number) {
  const CacheCase cache = kCaches[number];
  const AttentionCase sizes = cache.queries;
  // Every other case has keys and values in `qkv` too, which must be ignored.
  const Index qkv_heads = sizes.heads + number % 2 * 2 * sizes.kv_heads;
  Attention attention = prepare_attention(trial, sizes, qkv_heads, cache.query_offset);
  const Index used = cache.query_offset + sizes.length;
  const Index keys = used + cache.unused_keys;
  const Index cols = 2 * sizes.kv_heads * sizes.head_dim;
  const RandomSequence numbers(number, "cache");
  attention.keys_values = trial.with_gaps(sizes.sequences * keys, cols, [&](Index i) {
    return i / cols % keys < used ? kInputScale * (2 * numbers.uniform(i) - 1) : NAN;
  });
  trial.backend().attention(attention);
}

void try_part_attention(Trial& trial, int number) {
  const auto [sizes, query_offset] = kParts[number];
  Attention attention = prepare_attention(trial, sizes, sizes.heads, query_offset);
  const Range keys = Zigzag::keys_for(Range{0, sizes.length}.shifted(query_offset), sizes.window);
  const Index rows = sizes.sequences * keys.size();
  const Index cols = 2 * sizes.kv_heads * sizes.head_dim;
  attention.first_key = keys.begin;
  attention.keys_values = trial.random(rows, cols, kInputScale);
  attention.keys_values_gradient = trial.output(rows, cols);
  trial.backend().attention(attention);
  const Tensor dout = trial.random(attention.out.rows, attention.out.cols);
  trial.backend().attention_backward(trial.output(dout.rows, dout.cols), dout, attention);
}

}  // namespace

Operation attention_cases() {
  return {"attention, both ways", Precision::chained, kAttentions.size(), try_attention};
}

Operation cached_attention_cases() {
  return {"attention, KV cache", Precision::chained, kCaches.size(), try_cached_attention};
}

Operation part_attention_cases() {
  return {"attention, CP, both ways", Precision::chained, kParts.size(), try_part_attention};
}

}  // namespace anygrid::checks
