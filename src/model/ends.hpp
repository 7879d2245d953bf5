#pragma once

#include <vector>

#include "anygrid/model/units.hpp"
#include "place.hpp"
#include "tensor_parallel.hpp"

namespace anygrid {

/// The two ends of the model: the embedding, and the final norm with the head and the loss. Each
/// slice has some rows of the vocabulary. `x` is this rank's rows of the residual stream, whose
/// gradient is in `dresidual`.
class Ends {
 public:
  Ends(const ModelSetup& setup, Backend& backend, TensorParallel& tp, const ModelScratch& scratch);

  void embed(Tensor x, const MicroBatch& batch, Tensor weights);
  void embed_backward(const Gradient& gradient, const MicroBatch& batch);

  void final_norm(Tensor x, const MicroBatch& batch, Tensor weights);
  void final_norm_backward(const Gradient& gradient, Tensor x, const MicroBatch& batch,
                           Tensor weights);

  /// Adds to the batch's loss. With a gradient, each chunk of tokens goes straight on through the
  /// backward pass, so that its logits are never stored.
  void head(const Gradient* gradient, const MicroBatch& batch, Tensor weights);

 private:
  struct Slice {
    Index local = 0;
    Range vocabulary;
    Place matrix;  ///< The embedding and the head are laid out alike.
  };

  HeadSlice head_slice(const Slice& slice, Range tokens, const MicroBatch& batch,
                       Tensor weights) const;
  Norm norm(Tensor weights) const;

  const ModelSetup& setup_;
  Backend& backend_;
  TensorParallel& tp_;
  const ModelScratch& scratch_;
  Place norm_;
  std::vector<Slice> slices_;
};

}  // namespace anygrid
