#include "cuda_sizes.hpp"

#include <algorithm>
#include <bit>

#include "attention_forms.hpp"

namespace anygrid::cuda {
namespace {

/// Covers the alignment of the scratch's parts, and the operations that need next to nothing.
constexpr Index kSpareBytes = Index{1} << 20U;

/// The smallest block of queries that a long sequence is cut into.
constexpr Index kFewQueries = 64;

Index blocked_attention_bytes(const StepShape& call) {
  const AttentionBlocks blocks(call);
  const Index element = size_of(call.dtype);
  const Index scores = blocks.sequences * call.heads * blocks.queries * blocks.keys;
  // q, its gradient and dout; k, v and their float32 gradients; two score matrices in both types.
  return blocks.sequences * blocks.width *
             (3 * call.heads * blocks.length * element +
              2 * call.kv_heads * blocks.keys * (element + 4)) +
         2 * scores * (element + 4);
}

/// Keys that lie apart, and their gradient, are copied if they share their rows with other slices'.
Index placed_keys_bytes(const StepShape& call) {
  return 4 * call.keys * call.kv_heads * call.head_dim * size_of(call.dtype);
}

/// Besides any scores, cuDNN keeps a sum for each query, and dk and dv for each query head. Without
/// the scores it may keep those and dq in float32.
Index dense_attention_bytes(const StepShape& call) {
  if (!suits(AttentionForm::causal, call) && !suits(AttentionForm::bias, call)) return 0;
  const FusedPiece piece = FusedPiece::of(call);
  const Index heads = piece.sequences * piece.kv_heads * (call.heads / call.kv_heads);
  const Index bias = call.keys > 0 && call.document_masking ? bias_bytes(call) : 0;
  return piece.score_bytes + bias + placed_keys_bytes(call) +
         heads * keys_of(call) * ((call.deterministic ? 4 : 12) * call.head_dim + 8);
}

/// cuDNN has room for dq, dk and dv of each query head in float32, and we keep the three apart.
Index ragged_attention_bytes(const StepShape& call) {
  if (!suits(AttentionForm::ragged, call)) return 0;
  return round_up(std::max(call.tokens, call.keys), 128) *
             (call.heads * (14 * call.head_dim + 12) + 4 * call.kv_heads * call.head_dim) +
         placed_keys_bytes(call);
}

Index norm_bytes(const StepShape& shape) {
  const Index cols = std::max(shape.hidden, shape.heads * shape.head_dim);
  return 4 * (ceil_div(shape.tokens, kNormRowsPerTeam) + 1) * cols;
}

Index embedding_bytes(const StepShape& shape) {
  return 8 * shape.tokens;
}

}  // namespace

// Each chunk reads and writes the head's whole weight gradient, so chunks are large: up to 2^29
// logits, which is 1 GiB in bf16.
Index head_chunk_tokens(Index /*hidden*/, Index whole_vocabulary) {
  const auto fitting = static_cast<std::uint64_t>((Index{1} << 29U) / whole_vocabulary);
  return std::clamp<Index>(static_cast<Index>(std::bit_floor(fitting)), 1024, 8192);
}

Index head_scratch_bytes(DType dtype, Index tokens, Index /*hidden*/, Index vocabulary) {
  return tokens * logit_stride(vocabulary) * size_of(dtype);
}

AttentionBlocks::AttentionBlocks(const StepShape& call)
    : length(round_up(call.length, kRowPadding)),
      keys(round_up(keys_of(call), kRowPadding)),
      width(round_up(call.head_dim, kRowPadding)),
      sequences(call.keys > 0
                    ? 1
                    : std::max<Index>(1, std::min(call.tokens / call.length, 2048 / length))),
      queries(std::min<Index>(length, call.keys == 0 && length <= 4096 ? 256 : kFewQueries)) {}

FusedPiece FusedPiece::whole(const StepShape& shape) {
  const Index most = shape.document_masking
                         ? kLongestBias * kLongestBias / (shape.length * keys_of(shape))
                         : shape.tokens;
  return {std::max<Index>(1, std::min(most, shape.tokens / shape.length)), shape.kv_heads};
}

FusedPiece FusedPiece::of(const StepShape& shape) {
  constexpr Index kWanted = Index{1} << 30U;
  FusedPiece piece = whole(shape);
  if (!shape.deterministic) return piece;
  const Index scores = round_up(shape.length, 128) * round_up(keys_of(shape), 128);
  const Index per_kv_head = 2 * scores * (shape.heads / shape.kv_heads);
  if (per_kv_head > kMostScoreBytes) return {};
  const Index fitting = std::max<Index>(1, kWanted / per_kv_head);
  piece.kv_heads = std::min(fitting, shape.kv_heads);
  piece.sequences = std::clamp<Index>(fitting / shape.kv_heads, 1, piece.sequences);
  piece.score_bytes = piece.sequences * piece.kv_heads * per_kv_head;
  return piece;
}

Index bias_bytes(const StepShape& shape) {
  return shape.tokens * (keys_of(shape) * size_of(DType::bf16) + size_of(DType::i32));
}

Index scratch_bytes(const StepShape& shape) {
  if (shape.tokens == 0 || shape.length == 0) return kSpareBytes;
  Index most = std::max(norm_bytes(shape), embedding_bytes(shape));
  for (const StepShape& call : attention_calls(shape)) {
    most = std::max({most, blocked_attention_bytes(call), dense_attention_bytes(call),
                     ragged_attention_bytes(call)});
  }
  return kSpareBytes + most;
}

Index workspace_bytes(const StepShape& shape) {
  const bool keeps_bias =
      !shape.zigzag.is_cut() && shape.keys == 0 && suits(AttentionForm::bias, shape);
  return kProductWorkspaceBytes + scratch_bytes(shape) + (keeps_bias ? bias_bytes(shape) : 0);
}

}  // namespace anygrid::cuda
