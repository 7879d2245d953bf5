#pragma once

#include <vector>

#include "anygrid/model/units.hpp"
#include "place.hpp"
#include "tensor_parallel.hpp"

namespace anygrid {

/// One layer's pass over one micro-batch.
struct LayerPass {
  Index layer = 0;
  const MicroBatch& batch;
  Tensor weights;
  Tensor x;  ///< The layer's input: this rank's rows of the residual stream.
  const LayerActivations& saved;

  /// The part of a buffer that this micro-batch fills.
  Tensor rows(Tensor buffer) const { return buffer.first_rows(batch.size()); }
  Tensor middle() const { return saved.middle.first_rows(x.rows); }
};

/// The transformer layer:
///
///     middle = x + attention(rms_norm(x))
///     y = middle + mlp(rms_norm(middle))
///
/// Each slice has some of the heads and some of the MLP's width, and gives one term of each sum.
class Layer {
 public:
  Layer(const ModelSetup& setup, Backend& backend, TensorParallel& tp, const ModelScratch& scratch);

  void forward(Tensor y, const LayerPass& pass);

  /// Turns y's gradient into x's, in this rank's rows of `dresidual`.
  void backward(const Gradient& gradient, const LayerPass& pass);

 private:
  struct Slice {
    Index local = 0;
    Index heads = 0;
    Index kv_heads = 0;
    Place qkv, qkv_bias, o, gate_up, gate_up_bias, down;
  };

  void normalise(Tensor whole, Tensor x, const Norm& norm);
  void attend(const LayerPass& pass);
  void attend_slice(const LayerPass& pass, const Slice& slice);
  void gate_slice(const LayerPass& pass, const Slice& slice);
  void recompute(const LayerPass& pass);
  void mlp_backward(const Gradient& gradient, const LayerPass& pass);
  void attention_backward(const Gradient& gradient, const LayerPass& pass);
  void attend_slice_backward(Tensor dattended, const LayerPass& pass, const Slice& slice);

  Norm norm(const LayerPass& pass, const Place& place) const;
  Attention attention(const LayerPass& pass, const Slice& slice) const;
  void add_bias(Tensor x, const LayerPass& pass, const Place& bias);
  void bias_backward(const Gradient& gradient, const Place& bias, Tensor dy);

  /// Calls action(columns of qkv, columns of the fused q/k norm) for the queries, then the keys.
  template <typename Action>
  void for_queries_and_keys(const Slice& slice, const Action& action) const;

  const ModelSetup& setup_;
  const ModelConfig& model_;
  Backend& backend_;
  TensorParallel& tp_;
  const ModelScratch& scratch_;
  Place attention_norm_, mlp_norm_, qk_norm_, o_bias_, down_bias_;
  std::vector<Slice> slices_;
};

}  // namespace anygrid
