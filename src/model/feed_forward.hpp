#pragma once

#include <memory>

#include "activation_pool.hpp"
#include "unit_pass.hpp"

namespace anygrid {

/// The feed-forward block of one layer, without its norm and residual.
///
/// Blocks are tensor-parallel as in Megatron-LM (Shoeybi et al. 2019, arXiv:1909.08053): each slice
/// has some columns of a first linear layer and the matching rows of a second, so a pass needs one
/// sum over slices. x, y, dx and dy are [T, hidden], and the passes are collective over TP.
class FeedForward {
 public:
  virtual ~FeedForward() = default;

  /// Of the forward and the backward pass together.
  virtual double flops_per_token() const = 0;

  /// Raises the sizes of `shape` to those of this block in `slice`.
  virtual void widen(StepShape& shape, const ModelSetup& setup, Index slice) const = 0;

  /// Takes this block's buffers of `saved`, which has an entry for each local slice.
  virtual void allocate(LayerActivations& saved, ActivationPool& pool,
                        const ModelSetup& setup) const = 0;

  /// Writes this rank's rows of y. It reads x first through UnitPass::column_linear, which waits
  /// for the other ranks' rows; so does a full recompute().
  virtual void forward(Tensor y, Tensor x, const LayerActivations& saved,
                       const UnitPass& pass) const = 0;

  /// Restores, to the same bits, the buffers that later layers have overwritten.
  virtual void recompute(Tensor x, const LayerActivations& saved, const UnitPass& pass) const = 0;

  /// Comes once before the backward() of all passes, for the chunk's layer number `at`.
  virtual void begin_backward(Index /*at*/, UnitPasses /*passes*/) const {}

  /// Writes this rank's rows of dx, and the gradients of the block's parameters.
  virtual void backward(Tensor dx, Tensor dy, Tensor x, const LayerActivations& saved,
                        const UnitPass& pass) const = 0;

  /// Takes the place of either pass on a replica without tokens, whose weights others may need.
  virtual void serve(Pass /*direction*/, const LayerActivations& /*saved*/,
                     const UnitPass& /*pass*/) const {}
};

// `model` must outlive the block.
std::unique_ptr<FeedForward> make_mlp(const ModelConfig& model);
std::unique_ptr<FeedForward> make_mixture(const ModelConfig& model, Index layer);

}  // namespace anygrid
