#pragma once

#include "feed_forward.hpp"
#include "self_attention.hpp"

namespace anygrid {

/// A pre-norm transformer layer, as in Llama (Touvron et al. 2023, arXiv:2302.13971):
///
///     middle = x + attention(rms_norm(x))
///     y = middle + feed_forward(rms_norm(middle))
///
/// x and y are this rank's rows of the residual stream. A layer holds no memory, so planning uses
/// it too.
class Layer {
 public:
  /// Chooses the blocks of layer number `index`. `model` must outlive the layer.
  Layer(const ModelConfig& model, Index index)
      : attention_(model, index),
        feed_forward_(model.has_experts(index) ? make_mixture(model, index) : make_mlp(model)) {}

  /// Of the forward and the backward pass together, in sequences of `length`.
  double flops_per_token(Index length) const {
    return attention_.flops_per_token(length) + feed_forward_->flops_per_token();
  }

  void widen(StepShape& shape, const ModelSetup& setup, Index slice) const;
  LayerActivations allocate(ActivationPool& pool, const ModelSetup& setup) const;

  /// The layer is number `at` of the passes' chunk, which has its x, y and activations.
  void forward(Index at, UnitPasses passes) const;

  /// Turns y's gradient into x's, in this rank's rows of ModelScratch::dresidual.
  void backward(Index at, UnitPasses passes) const;

  /// What a replica without tokens does in place of either.
  void serve(Pass direction, Index at, UnitPasses passes) const {
    for (const UnitPass& pass : passes)
      feed_forward_->serve(direction, pass.chunk.layers[at], pass);
  }

 private:
  void begin_attention(Index at, UnitPasses passes) const;
  void finish_attention(Index at, const UnitPass& pass) const;
  void recompute(Index at, const UnitPass& pass) const;

  SelfAttention attention_;
  std::unique_ptr<FeedForward> feed_forward_;
};

}  // namespace anygrid
