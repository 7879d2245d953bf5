#pragma once

#include "activation_pool.hpp"
#include "unit_pass.hpp"

namespace anygrid {

/// Causal grouped-query attention (Ainslie et al. 2023, arXiv:2305.13245) with rotary positions,
/// and in some models an RMSNorm on each query and key head. A slice has whole groups of heads, and
/// tensors are as for a FeedForward block.
///
/// It alone mixes tokens, so each pass comes in steps, between which CP ranks exchange keys and
/// values, or their gradients.
class SelfAttention {
 public:
  /// `model` must outlive the block.
  SelfAttention(const ModelConfig& model, Index layer) : model_(model), layer_(layer) {}

  /// Of the forward and the backward pass together, in sequences of `length`.
  double flops_per_token(Index length) const;
  Index window() const { return model_.window(layer_); }

  void widen(StepShape& shape, const ModelSetup& setup, Index slice) const;
  void allocate(LayerActivations& saved, ActivationPool& pool, const ModelSetup& setup) const;

  /// Computes the keys and values. It waits for the other TP ranks' rows of x.
  void begin_forward(Tensor x, const LayerActivations& saved, const UnitPass& pass) const;

  /// Hands them to the next gather over CP.
  void share_keys(const LayerActivations& saved, const UnitPass& pass) const;

  /// Writes this rank's rows of y.
  void finish_forward(Tensor y, Tensor x, const LayerActivations& saved,
                      const UnitPass& pass) const;

  /// Writes the queries' gradient, and these queries' term of the keys' and values'.
  void begin_backward(Tensor dy, const LayerActivations& saved, const UnitPass& pass) const;

  /// The gradients of the output projection, behind which those terms travel.
  void output_gradients(Tensor dy, const LayerActivations& saved, const UnitPass& pass) const;

  /// Writes this rank's rows of dx, and the gradients of the other parameters.
  void finish_backward(Tensor dx, Tensor x, const LayerActivations& saved,
                       const UnitPass& pass) const;

 private:
  struct Parameters;
  struct Activations;

  Activations activations(const LayerActivations& saved, Index slice, const UnitPass& pass) const;

  /// Computes these columns of `qkv`, with their norms and RoPE.
  void project(Range columns, Tensor x, const Parameters& w, const Activations& a,
               const UnitPass& pass) const;

  /// Appends the new keys and values to the KV cache, and returns the attention over all of it.
  Attention extend_cache(const Activations& a, const UnitPass& pass) const;

  void rotate(Tensor qk, const UnitPass& pass, bool inverse) const;

  /// Works in place on `dqk`, and writes this slice's term of the norms' gradient.
  static void qk_norm_backward(Tensor dqk, Tensor dnorms, const Parameters& w, const Activations& a,
                               const UnitPass& pass);

  const ModelConfig& model_;
  Index layer_;
};

}  // namespace anygrid
