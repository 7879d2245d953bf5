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
};

/// What a layer's forward pass leaves for its backward pass. Whatever is recomputed is one buffer
/// that all layers share.
struct LayerActivations {
  Tensor attention_input;  ///< [T, hidden], normalised.
  Tensor middle;           ///< [own, hidden]: the residual stream between attention and the MLP.
  Tensor mlp_input;        ///< [T, hidden], normalised.
  std::vector<SliceActivations> slices;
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

struct ModelBuffers {
  ModelScratch scratch;
  std::vector<std::vector<ChunkActivations>>
      chunks;  ///< By virtual stage, then by micro-batch in flight.
  ContextBuffers context = {};
  /// The `scratch` and `chunks` of a rank's further pairs, in exact mode.
  std::vector<ModelBuffers> later_pairs = {};
};

ModelBuffers carve_model(Arena& arena, const ModelSetup& setup, const Schedule& schedule);

}  // namespace anygrid
