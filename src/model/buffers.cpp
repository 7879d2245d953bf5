#include "anygrid/model/buffers.hpp"

#include "anygrid/backend/devices.hpp"
#include "experts/sizes.hpp"
#include "layer.hpp"

namespace anygrid {
namespace {

SumBuffers allocate_sums(Arena& arena, const ModelSetup& setup, Index head_chunk) {
  const ModelConfig& model = setup.model();
  const int tp = setup.layout.grid().tp;
  const Index slices = setup.layout.slices();
  const auto take = [&](DType dtype, Index rows, Index cols) {
    return arena.take(Use::communication, dtype, rows, cols);
  };
  SumBuffers sums;
  const Index slots = model.experts.count > 0 ? setup.tokens * ExpertSizes(setup).slots() : 0;
  sums.terms =
      take(DType::f32, slices, std::max({3 * head_chunk, model.hidden, 2 * model.head_dim, slots}));
  if (setup.slices().size() > 1)
    sums.partials = take(setup.dtype, setup.slices().size(), setup.tokens * model.hidden);
  if (tp > 1 && (setup.exact || (setup.sequence_parallel && setup.tp_overlap))) {
    const Index rows = setup.tokens_of(setup.point.tp, setup.tokens).size();
    sums.inbox = take(setup.dtype, slices, rows * model.hidden);
  }
  return sums;
}

bool has_head(const ModelSetup& setup) {
  return setup.point.pp == setup.layout.grid().pp - 1;
}

/// What a rank's pairs share, since none keeps a value in it while another runs.
ModelScratch allocate_shared_scratch(Arena& arena, const ModelSetup& setup) {
  const ModelConfig& model = setup.model();
  const StepShape widest = setup.step_shape();
  ModelScratch scratch;
  scratch.angles = arena.take(Use::scratch, DType::f32, setup.length, model.head_dim);
  scratch.dinner = arena.take(Use::scratch, setup.dtype, setup.tokens,
                              std::max(widest.heads * widest.head_dim, widest.intermediate));
  scratch.head_chunk =
      std::min(setup.tokens, head_chunk_tokens(setup.device, model.hidden, model.vocabulary));
  scratch.sums = allocate_sums(arena, setup, scratch.head_chunk);
  if (!has_head(setup)) return scratch;
  scratch.log_sums = arena.take(Use::scratch, DType::f32, 1, scratch.head_chunk);
  for (Index slice = setup.slices().begin; slice < setup.slices().end; ++slice) {
    const Index bytes = head_scratch_bytes(setup.device, setup.dtype, scratch.head_chunk,
                                           model.hidden, setup.vocabulary(slice).size());
    scratch.head.push_back(arena.take(Use::scratch, DType::byte, 1, bytes));
  }
  return scratch;
}

ModelScratch with_own_scratch(ModelScratch scratch, Arena& arena, const ModelSetup& setup) {
  const ModelConfig& model = setup.model();
  const auto take = [&](Index cols) {
    return arena.take(Use::scratch, setup.dtype, setup.tokens, cols);
  };
  scratch.update = take(model.hidden);
  scratch.dresidual = take(model.hidden);
  if (has_head(setup)) scratch.head_input = take(model.hidden);
  for (Index slice = setup.slices().begin; slice < setup.slices().end; ++slice)
    scratch.dqkv.push_back(take((setup.heads(slice) + 2 * setup.kv_heads(slice)) * model.head_dim));
  return scratch;
}

ModelBuffers allocate_pair(Arena& arena, const ModelSetup& setup, const Schedule& schedule,
                           const ModelScratch& shared) {
  ModelBuffers buffers{.scratch = with_own_scratch(shared, arena, setup)};
  ActivationPool pool(arena, setup);
  const auto take_residual = [&] {
    return arena.take(Use::activations, setup.dtype, setup.own_rows(), setup.model().hidden);
  };
  for (int chunk = setup.point.pp; chunk < setup.layout.chunks(); chunk += setup.layout.grid().pp) {
    std::vector<ChunkActivations>& in_flight =
        buffers.chunks.emplace_back(schedule.in_flight(chunk));
    const Range layers = setup.layout.layers_of(chunk);
    for (ChunkActivations& saved : in_flight) {
      saved.residuals.push_back(take_residual());
      for (Index layer = layers.begin; layer < layers.end; ++layer) {
        saved.layers.push_back(Layer(setup.model(), layer).allocate(pool, setup));
        saved.residuals.push_back(take_residual());
      }
    }
  }
  return buffers;
}

}  // namespace

StepShape ModelSetup::step_shape() const {
  const Index slice = slices().begin;  // A rank's first slice is its widest.
  StepShape shape{.dtype = dtype,
                  .tokens = tokens,
                  .length = length,
                  .hidden = model().hidden,
                  .vocabulary = vocabulary(slice).size(),
                  .document_masking = document_masking,
                  .deterministic = deterministic,
                  .every_layer_has_window = true,
                  .zigzag = zigzag};
  for (int chunk = point.pp; chunk < layout.chunks(); chunk += layout.grid().pp) {
    for (Index layer = layout.layers_of(chunk).begin; layer < layout.layers_of(chunk).end; ++layer)
      Layer(model(), layer).widen(shape, *this, slice);
  }
  return shape;
}

ModelBuffers carve_model(Arena& arena, const ModelSetup& setup, const Schedule& schedule) {
  const ModelScratch shared = allocate_shared_scratch(arena, setup);
  ModelBuffers buffers = allocate_pair(arena, setup, schedule, shared);
  buffers.context = allocate_context(arena, setup);
  buffers.experts = allocate_experts(arena, setup);
  for (Index pair = 1; pair < setup.zigzag.own_pairs().size(); ++pair)
    buffers.later_pairs.push_back(allocate_pair(arena, setup, schedule, shared));
  return buffers;
}

}  // namespace anygrid
