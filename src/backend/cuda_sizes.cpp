#include "cuda_sizes.hpp"

#include <algorithm>
#include <bit>

namespace anygrid::cuda {
namespace {

/// Covers the alignment of the scratch's parts, and the operations that need next to nothing.
constexpr Index kSpareBytes = Index{1} << 20U;

Index blocked_attention_bytes(const StepShape& shape) {
  const AttentionBlocks blocks(shape.tokens, shape.length, shape.head_dim);
  const Index element = size_of(shape.dtype);
  const Index head = blocks.sequences * blocks.length * blocks.width;
  const Index scores = blocks.sequences * shape.heads * blocks.queries * blocks.length;
  // q, its gradient and dout; k, v and their float32 gradients; two score matrices in both types.
  return head * (3 * shape.heads * element + 2 * shape.kv_heads * (element + 4)) +
         2 * scores * (element + 4);
}

/// cuDNN sums dq in float32 and keeps dk and dv for each query head.
Index fused_attention_bytes(const StepShape& shape) {
  return shape.dtype == DType::bf16 ? shape.tokens * shape.heads * (8 * shape.head_dim + 8) : 0;
}

Index norm_bytes(const StepShape& shape) {
  const Index cols = std::max(shape.hidden, shape.heads * shape.head_dim);
  return 4 * (ceil_div(shape.tokens, kNormRowsPerBlock) * cols + shape.tokens * (shape.heads + 1));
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

AttentionBlocks::AttentionBlocks(Index tokens, Index sequence_length, Index head_dim)
    : length(round_up(sequence_length, kRowPadding)),
      width(round_up(head_dim, kRowPadding)),
      sequences(std::max<Index>(1, std::min(tokens / sequence_length, 2048 / length))),
      queries(std::min<Index>(length, length <= 4096 ? 256 : 64)) {}

Index scratch_bytes(const StepShape& shape) {
  if (shape.tokens == 0 || shape.length == 0) return kSpareBytes;
  return kSpareBytes + std::max({blocked_attention_bytes(shape), fused_attention_bytes(shape),
                                 norm_bytes(shape)});
}

Index workspace_bytes(const StepShape& shape) {
  return kProductWorkspaceBytes + scratch_bytes(shape);
}

}  // namespace anygrid::cuda
