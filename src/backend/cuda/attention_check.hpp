#pragma once

#include "fused_attention.hpp"
#include "products.hpp"

namespace anygrid::cuda {

/// What decides which of cuDNN's kernels an attention gets, apart from its sizes.
struct AttentionKind {
  static AttentionKind of(AttentionForm form, const StepShape& shape) {
    return {form,
            shape.head_dim,
            shape.heads > shape.kv_heads,
            shape.window > 0,
            shape.deterministic,
            shape.keys > 0};
  }
  auto operator<=>(const AttentionKind&) const = default;

  AttentionForm form;
  Index head_dim;
  bool has_groups;
  bool has_window;
  bool deterministic;
  bool has_keys_apart;
};

/// The shapes of the small case on which check_fused_attention tries a kind.
Attention check_case(const AttentionKind& kind);

/// Compares cuDNN with blocked attention, forward and backward. Returns what is wrong, or nothing.
/// Throws only if a failure has left the GPU unusable.
std::string check_fused_attention(const Cudnn& cudnn, Products& products,
                                  const AttentionKind& kind);

}  // namespace anygrid::cuda
