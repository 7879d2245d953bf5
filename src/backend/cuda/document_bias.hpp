#pragma once

#include "anygrid/backend/backend.hpp"
#include "queue.hpp"

namespace anygrid::cuda {

/// What cuDNN adds to the scores to hide earlier documents: [T, length] bf16, which is 0 from the
/// start of each query's document on.
///
/// All layers and both passes of a micro-batch need the same one. So it is kept, along with the
/// starts that it stands for, and an update rewrites only what has changed.
class DocumentBias {
 public:
  explicit DocumentBias(const Queue& queue) : queue_(queue) {}

  /// Allocates, unless there is room already.
  void reserve(Index tokens, Index length);

  Tensor update(const Attention& attention);

 private:
  const Queue& queue_;
  Allocation memory_{nullptr, nullptr};
  Tensor bias_;
  Tensor starts_;
};

/// A bias [queries, keys] for one sequence whose keys lie apart. It hides all that the causal mask,
/// the window and the documents do.
void write_whole_mask(const Queue& queue, Tensor bias, const Attention& attention);

}  // namespace anygrid::cuda
