#pragma once

#include <vector>

#include "anygrid/core/arena.hpp"
#include "anygrid/layout/schedule.hpp"
#include "anygrid/model/setup.hpp"

/// The model's memory, sized for a full micro-batch of T tokens; a short one uses the first rows.
/// `own` is the number of rows that ModelSetup::own_tokens gives this rank.
namespace anygrid {

struct SliceActivations {
  Tensor qkv;       ///< [T, (heads + 2 kv_heads) d], after norms and RoPE.
  Tensor raw_qk;    ///< [T, (heads + kv_heads) d], before the q/k norms of a model that has them.
  Tensor attended;  ///< [T, heads d]
  Tensor log_sums;  ///< [T, heads]
  Tensor gate_up;   ///< [T, 2 intermediate]
  Tensor gated;     ///< [T, intermediate]
  /// [rows, 2 width] of this rank's routed experts, if kept. A shared expert uses `gate_up`.
  Tensor routed_gate_up = {};
};

/// The router's choice in one expert layer, which is never recomputed. A token has a slot for each
/// expert that it passes, and each slot is a row of that expert's products.
struct RoutingActivations {
  Tensor scores;   ///< [T, router's rows] float32
  Tensor choices;  ///< [T, k] int32
  Tensor weights;  ///< [T, slots] float32
  Tensor maps;     ///< int32: between rows and slots.

  // On the host, and sized by the first pass.
  /// [ep, experts + 1]: the rows that each EP rank has for each expert, and for the shared one.
  mutable std::vector<std::int32_t> rows;
  /// [sequences, experts]: how many of this pass's tokens chose each expert.
  mutable std::vector<float> counts;
};

/// What a layer's forward pass leaves for its backward pass. Whatever is recomputed is one buffer
/// that all layers share.
struct LayerActivations {
  Tensor attention_input;  ///< [T, hidden], normalised.
  Tensor middle;           ///< [own, hidden]: the residual stream between attention and the MLP.
  Tensor mlp_input;        ///< [T, hidden], normalised.
  std::vector<SliceActivations> slices;
  RoutingActivations routing = {};
};

/// One micro-batch in flight in one chunk.
struct ChunkActivations {
  std::vector<Tensor> residuals;  ///< [own, hidden]: each layer's input, then the last's output.
  std::vector<LayerActivations> layers;
};

struct SumBuffers {
  Tensor partials;  ///< [local slices, T hidden], on a rank that has several.
  Tensor inbox;     ///< Exact mode: every slice's term for this rank's part of a sum.
  Tensor terms;     ///< [slices, n] float32, for sums of a few numbers.
};

/// Scratch that lives for one layer's or the head's pass.
struct ModelScratch {
  Tensor angles;     ///< [length, d] float32
  Tensor update;     ///< [T, hidden]: a sum over slices.
  Tensor dresidual;  ///< [T, hidden]: the gradient of the residual stream.
  Tensor dinner;     ///< The gradient of one slice's `attended` or `gated`.
  std::vector<Tensor> dqkv;
  Tensor head_input;  ///< [T, hidden]
  Tensor log_sums;    ///< [1, head_chunk]
  std::vector<Tensor> head;
  Index head_chunk = 0;
  SumBuffers sums;
};

/// Empty unless sequences are cut. A row has the keys and values of all local slices, and "whole"
/// means a row for every token of the micro-batch's sequences.
struct ContextBuffers {
  Tensor keys_values;  ///< Whole: those of one layer.
  Tensor terms;        ///< Whole, for each local pair: what its queries add to their gradient.
  Tensor early_term;   ///< The same for one early part.
  Tensor inbox;        ///< For each local pair, T rows of every pair's term.
};

/// Rows on their way to experts and back, sorted by expert.
struct ExpertRows {
  Tensor x;   ///< [rows, hidden]
  Tensor dy;  ///< Likewise, and already times the router's weight.
  // By local slice:
  std::vector<Tensor> results;  ///< Like x: y in the forward pass, and dx in the backward pass.
  std::vector<Tensor> dots;     ///< [rows, 1] float32: dy . y
};

/// Empty without experts. All layers and pairs share it.
struct ExpertBuffers {
  ExpertRows home;                 ///< Of this rank's tokens.
  std::vector<ExpertRows> guests;  ///< Of another EP rank's, and of the next one's.
  Tensor gate_up;                  ///< This and the next two hold one tile of an expert's rows.
  Tensor gated;
  Tensor dgated;
  Tensor row_weights;  ///< [rows, 1] float32
  Tensor dots;         ///< [T, slots] float32
  Tensor dlogits;      ///< Like the scores, in a compute type other than float32.
  Tensor loads;        ///< Of BalanceLoss.
  Tensor balance;      ///< Its total.
};

struct ModelBuffers {
  ModelScratch scratch;
  std::vector<std::vector<ChunkActivations>>
      chunks;  ///< By virtual stage, then by micro-batch in flight.
  ContextBuffers context = {};
  /// The `scratch` and `chunks` of a rank's further pairs, in exact mode.
  std::vector<ModelBuffers> later_pairs = {};
  ExpertBuffers experts = {};
};

ModelBuffers carve_model(Arena& arena, const ModelSetup& setup, const Schedule& schedule);

}  // namespace anygrid
