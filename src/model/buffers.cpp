#include "anygrid/model/buffers.hpp"

#include "anygrid/backend/devices.hpp"

namespace anygrid {
namespace {

/// Takes each buffer anew, or reuses `shared`'s where the setup recomputes it.
LayerActivations carve_layer(Arena& arena, const ModelSetup& setup,
                             const LayerActivations* shared) {
  if (shared != nullptr && setup.recompute == Recompute::full) return *shared;
  const bool reuse = shared != nullptr && setup.recompute == Recompute::selective;
  const ModelConfig& model = setup.model();
  const auto take = [&](Index cols) {
    return arena.take(Use::activations, setup.dtype, setup.tokens, cols);
  };
  LayerActivations layer;
  layer.attention_input = reuse ? shared->attention_input : take(model.hidden);
  layer.middle = arena.take(Use::activations, setup.dtype, setup.own_rows(), model.hidden);
  layer.mlp_input = reuse ? shared->mlp_input : take(model.hidden);
  for (Index slice = setup.slices().begin; slice < setup.slices().end; ++slice) {
    const Index q = setup.heads(slice) * model.head_dim;
    const Index kv = setup.kv_heads(slice) * model.head_dim;
    layer.slices.push_back({
        .qkv = take(q + 2 * kv),
        .raw_qk = take(model.qk_norm ? q + kv : 0),
        .attended = take(q),
        .log_sums = arena.take(Use::activations, DType::f32, setup.tokens, setup.heads(slice)),
        .gate_up = take(2 * setup.intermediate(slice)),
        .gated =
            reuse ? shared->slices[layer.slices.size()].gated : take(setup.intermediate(slice)),
    });
  }
  return layer;
}

SumBuffers carve_sums(Arena& arena, const ModelSetup& setup, Index head_chunk) {
  const ModelConfig& model = setup.model();
  const int tp = setup.layout.grid().tp;
  const Index slices = setup.layout.slices();
  const auto take = [&](Index rows, Index cols) {
    return arena.take(Use::communication, DType::f32, rows, cols);
  };
  SumBuffers sums;
  sums.terms = take(slices, std::max({3 * head_chunk, model.hidden, 2 * model.head_dim}));
  if (setup.exact) sums.partials = take(setup.slices().size(), setup.tokens * model.hidden);
  if (setup.exact && tp > 1)
    sums.inbox = take(slices, Partition{setup.tokens, tp, model.hidden}.largest());
  return sums;
}

ModelScratch carve_scratch(Arena& arena, const ModelSetup& setup) {
  const ModelConfig& model = setup.model();
  const StepShape widest = setup.step_shape();
  const bool has_head = setup.point.pp == setup.layout.grid().pp - 1;
  const auto take = [&](Index cols) {
    return arena.take(Use::scratch, setup.dtype, setup.tokens, cols);
  };
  ModelScratch scratch;
  scratch.angles = arena.take(Use::scratch, DType::f32, setup.length, model.head_dim);
  scratch.update = take(model.hidden);
  scratch.dresidual = take(model.hidden);
  scratch.dinner = take(std::max(widest.heads * model.head_dim, widest.intermediate));
  scratch.head_chunk =
      std::min(setup.tokens, head_chunk_tokens(setup.device, model.hidden, model.vocabulary));
  if (has_head) {
    scratch.head_input = take(model.hidden);
    scratch.log_sums = arena.take(Use::scratch, DType::f32, 1, scratch.head_chunk);
  }
  for (Index slice = setup.slices().begin; slice < setup.slices().end; ++slice) {
    scratch.dqkv.push_back(take((setup.heads(slice) + 2 * setup.kv_heads(slice)) * model.head_dim));
    if (!has_head) continue;
    const Index bytes = head_scratch_bytes(setup.device, setup.dtype, scratch.head_chunk,
                                           model.hidden, setup.vocabulary(slice).size());
    scratch.head.push_back(arena.take(Use::scratch, DType::byte, 1, bytes));
  }
  scratch.sums = carve_sums(arena, setup, scratch.head_chunk);
  return scratch;
}

}  // namespace

ModelBuffers carve_model(Arena& arena, const ModelSetup& setup, const Schedule& schedule) {
  ModelBuffers buffers{.scratch = carve_scratch(arena, setup)};
  std::optional<LayerActivations> first;
  const auto take_residual = [&] {
    return arena.take(Use::activations, setup.dtype, setup.own_rows(), setup.model().hidden);
  };
  for (int chunk = setup.point.pp; chunk < setup.layout.chunks(); chunk += setup.layout.grid().pp) {
    for (ChunkActivations& slot : buffers.chunks.emplace_back(schedule.in_flight(chunk))) {
      slot.residuals.push_back(take_residual());
      for (Index layer = 0; layer < setup.layout.layers_of(chunk).size(); ++layer) {
        slot.layers.push_back(carve_layer(arena, setup, first ? &*first : nullptr));
        slot.residuals.push_back(take_residual());
        if (!first) first = slot.layers.back();
      }
    }
  }
  return buffers;
}

}  // namespace anygrid
