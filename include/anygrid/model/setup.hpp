#pragma once

#include "anygrid/backend/backend.hpp"
#include "anygrid/config/config.hpp"
#include "anygrid/layout/layout.hpp"

namespace anygrid {

/// How the model runs on one rank. Enough to size every buffer.
struct ModelSetup {
  const Layout& layout;
  GridPoint point;
  Device device = Device::cpu;
  DType dtype = DType::f32;
  Index length = 0;  ///< Of a sequence.
  Index tokens = 0;  ///< In a full micro-batch, or in its largest pair if sequences are cut.
  bool exact = false;
  bool sequence_parallel = false;
  Recompute recompute = Recompute::none;
  float z_loss = 0;
  bool document_masking = false;
  bool deterministic = true;
  bool tp_overlap = false;
  Zigzag zigzag = {};

  const ModelConfig& model() const { return layout.model(); }
  Range slices() const { return layout.slices_of(point.tp); }

  /// Tokens are cut by slices, and a TP rank's part is that of its slices.
  Range tokens_of(int tp_rank, Index count) const {
    const Partition cut{count, layout.slices()};
    const Range its = layout.slices_of(tp_rank);
    return {cut.start(its.begin), cut.start(its.end)};
  }

  /// The rows of the residual stream that this rank keeps: all, or its part of the sequence.
  Range own_tokens(Index count) const {
    return sequence_parallel ? tokens_of(point.tp, count) : Range{0, count};
  }

  Index own_rows() const { return own_tokens(tokens).size(); }
  Index kv_heads(Index slice) const { return share(model().kv_heads, slice).size(); }
  Index heads(Index slice) const { return kv_heads(slice) * (model().heads / model().kv_heads); }
  Index intermediate(Index slice) const { return part_of_width(model().intermediate, slice); }
  /// Of an MLP or an expert.
  Index part_of_width(Index width, Index slice) const {
    const Index run = mlp_granule(model(), width);
    return share(width / run, slice).size() * run;
  }
  Range vocabulary(Index slice) const { return share(model().vocabulary, slice); }

  /// The largest operands of this rank's layers.
  StepShape step_shape() const;

 private:
  Range share(Index count, Index slice) const { return Partition{count, layout.slices()}[slice]; }
};

/// The inputs of one pass: T tokens of whole sequences, or of one pair of each sequence's parts, as
/// [1, T] int32 on the device.
struct MicroBatch {
  Index round = 0;
  Tensor tokens;
  Tensor labels;
  Tensor positions;
  Tensor document_starts;  ///< Empty without document masking.
  Tensor loss;             ///< [1, 1] float64, to which the last chunk adds the sum over labels.

  /// For generation, where the tokens continue one sequence of which `cached` have been seen: each
  /// layer's keys and values, [ModelSetup::length, 2 kv_heads d].
  std::span<const Tensor> kv_cache;
  Index cached = 0;
  Tensor logits;  ///< [1, vocabulary] float32, for the token after the last.

  std::span<const std::int32_t> host_document_starts = {};  ///< A copy in host memory.

  /// With a z-loss: like `loss`, for the cross-entropy alone. May be empty.
  Tensor plain_loss = {};

  Index pair = 0;  ///< Counted from this rank's first.

  /// In host memory: the tokens of padding with which each whole sequence ends. Empty for none.
  std::span<const std::int32_t> padding = {};

  Index size() const { return tokens.cols; }
};

}  // namespace anygrid
