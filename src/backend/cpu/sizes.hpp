#pragma once

#include "anygrid/backend/backend.hpp"

/// The CPU's block sizes and the memory that follows from them. None depends on the processor.
namespace anygrid::cpu {

/// Floats in the widest panel of any processor; padded rows are multiples of it.
inline constexpr Index kPadding = 32;

/// A product packs this much of its right factor at a time: half of a small level-2 cache.
inline constexpr Index kPackedFloats = 72 * 1024;
inline constexpr Index kMaxDepth = 384;
/// Rows of a transposed left factor that are packed at a time.
inline constexpr Index kStripRows = 48;
inline constexpr Index kProductFloats = kPackedFloats + kStripRows * kMaxDepth;

/// Attention's tiles.
inline constexpr Index kTileQueries = 64;
inline constexpr Index kTileKeys = 96;

constexpr Index attention_floats(Index head_dim) {
  return (5 * kTileQueries + kTileKeys) * round_up(head_dim, kPadding) +
         2 * kTileQueries * kTileKeys;
}

/// A sum over many rows or elements has at most this many parts, whatever the thread count.
inline constexpr Index kSumParts = 64;

/// Up to this hidden size, computing the logits twice costs less than a trip through memory.
inline constexpr Index kNarrowHidden = 32;
inline constexpr Index kNarrowChunk = 64;

/// Vocabulary entries whose logits are in cache together.
constexpr Index head_block(Index hidden) {
  return hidden <= kNarrowHidden ? 96 : 768;
}

/// A chunk reads the head's weights and gradient once, so it is long, within 64 MiB of logits.
constexpr Index head_chunk_tokens(Index hidden, Index vocabulary) {
  if (hidden <= kNarrowHidden) return kNarrowChunk;
  Index tokens = 512;
  while (tokens > 128 && tokens * vocabulary > (Index{1} << 24)) tokens /= 2;
  return tokens;
}

/// The rows of HeadSlice::scratch, each with a column for every token. The vocabulary is cut into
/// parts of whole blocks, which threads take.
struct HeadRows {
  constexpr HeadRows(Index hidden, Index vocabulary)
      : keeps_logits(hidden > kNarrowHidden),
        blocks(ceil_div(vocabulary, head_block(hidden))),
        parts(keeps_logits ? blocks : std::min(blocks, kSumParts)),
        per_part(keeps_logits ? head_block(hidden) : head_block(hidden) + 2 * hidden) {}

  constexpr Index total() const { return parts * (per_part + 2); }

  bool keeps_logits;
  Index blocks;
  Index parts;
  /// One block of logits. If they are not kept, also the part's share of dx, and x transposed.
  Index per_part;
};

constexpr Index head_scratch_floats(Index tokens, Index hidden, Index vocabulary) {
  return HeadRows(hidden, vocabulary).total() * round_up(tokens, kPadding);
}

constexpr Index floats_per_thread(const StepShape& shape) {
  return std::max(kProductFloats, attention_floats(shape.head_dim));
}

/// Holds the parts of a norm's weight gradient.
constexpr Index shared_floats(const StepShape& shape) {
  return kSumParts * round_up(std::max(shape.hidden, shape.head_dim), kPadding);
}

constexpr Index workspace_bytes(const StepShape& shape, int threads) {
  return (threads * floats_per_thread(shape) + shared_floats(shape)) * size_of(DType::f32);
}

}  // namespace anygrid::cpu
