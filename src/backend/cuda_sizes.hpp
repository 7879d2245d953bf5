#pragma once

#include "anygrid/backend/backend.hpp"

/// The CUDA back end's memory needs. They are in every build, so that any node can plan a GPU job.
namespace anygrid::cuda {

Index head_chunk_tokens(Index hidden, Index whole_vocabulary);
Index head_scratch_bytes(DType dtype, Index tokens, Index hidden, Index vocabulary);
Index workspace_bytes(const StepShape& shape);

/// What cuBLASLt may use for one product, as NVIDIA recommends for Hopper.
inline constexpr Index kProductWorkspaceBytes = Index{32} << 20U;

/// Rows are padded to this many elements, which is 16 bytes or more, where we choose the layout.
inline constexpr Index kRowPadding = 8;

/// Elements from one token's logits to the next in the head's scratch: whole cache lines.
constexpr Index logit_stride(Index vocabulary) {
  return round_up(vocabulary, 64);
}

/// Rows whose share of a norm's weight gradient one team of threads sums.
inline constexpr Index kNormRowsPerTeam = 8;

/// What one graph of cuDNN's causal or bias form takes on: whole sequences, or some KV heads of
/// one.
struct FusedPiece {
  static constexpr Index kMostScoreBytes = Index{8} << 30U;

  /// All of the attention, unless its bias would have more elements than a 32-bit index counts.
  static FusedPiece whole(const StepShape& shape);

  /// For the backward pass. If that is deterministic, it stores a bf16 score for every pair of
  /// tokens, and the piece bounds their memory.
  static FusedPiece of(const StepShape& shape);

  Index sequences = 0;  ///< 0 if even one KV head needs more than kMostScoreBytes.
  Index kv_heads = 0;
  Index score_bytes = 0;
};

/// What DocumentBias keeps, or with keys apart, what a call takes of the scratch memory.
Index bias_bytes(const StepShape& shape);

/// How blocked attention cuts its work. It depends on the operands' shapes alone.
struct AttentionBlocks {
  /// Against keys that lie apart, it takes one sequence and few queries at a time. That fits the
  /// scratch memory of any StepShape whose length reaches the last query's position.
  explicit AttentionBlocks(const StepShape& call);

  Index length;     ///< Queries of a sequence, padded.
  Index keys;       ///< Of a sequence, up to its last query, padded.
  Index width;      ///< Of a head, padded.
  Index sequences;  ///< At a time.
  Index queries;    ///< Of each sequence, at a time.
};

/// Memory that one operation at a time uses for its intermediate results.
Index scratch_bytes(const StepShape& shape);

}  // namespace anygrid::cuda
