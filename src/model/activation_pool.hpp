#pragma once

#include <algorithm>
#include <vector>

#include "anygrid/core/arena.hpp"
#include "anygrid/model/setup.hpp"

// Activation checkpointing (Chen et al. 2016, arXiv:1604.06174).
namespace anygrid {

/// Hands out the buffers that a layer's forward pass leaves for its backward pass. What the
/// backward pass recomputes need not last, so all layers share one buffer for it, if they agree on
/// its shape.
class ActivationPool {
 public:
  ActivationPool(Arena& arena, const ModelSetup& setup) : arena_(arena), setup_(setup) {}

  /// The buffers taken from now on are another layer's.
  void next_layer() { in_use_ = 0; }

  /// [T, cols] in the compute type. `from` is the least setting under which it is recomputed.
  Tensor take(Recompute from, Index cols) { return take(from, setup_.dtype, setup_.tokens, cols); }

  /// What is never recomputed.
  Tensor keep(DType dtype, Index rows, Index cols) {
    return arena_.take(Use::activations, dtype, rows, cols);
  }

  Tensor take(Recompute from, DType dtype, Index rows, Index cols) {
    if (setup_.recompute < from) return keep(dtype, rows, cols);
    auto free = std::find_if(shared_.begin() + in_use_, shared_.end(), [&](const Tensor& one) {
      return one.dtype == dtype && one.rows == rows && one.cols == cols;
    });
    if (free == shared_.end()) free = shared_.insert(free, keep(dtype, rows, cols));
    std::swap(*free, shared_[in_use_]);
    return shared_[in_use_++];
  }

 private:
  Arena& arena_;
  const ModelSetup& setup_;
  std::vector<Tensor> shared_;  ///< The current layer has the first `in_use_`.
  Index in_use_ = 0;
};

}  // namespace anygrid
