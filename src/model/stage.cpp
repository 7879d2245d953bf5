#include "anygrid/model/stage.hpp"

#include "anygrid/model/rope.hpp"
#include "ends.hpp"
#include "layer.hpp"

namespace anygrid {

Stage::Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
             WeightSource& weights, GradientSink& gradients)
    : setup_(setup),
      buffers_(std::move(buffers)),
      weights_(weights),
      gradients_(gradients),
      tp_(std::make_unique<TensorParallel>(setup_, backend, tp, buffers_.scratch.sums)),
      layer_(std::make_unique<Layer>(setup_, backend, *tp_, buffers_.scratch)),
      ends_(std::make_unique<Ends>(setup_, backend, *tp_, buffers_.scratch)) {
  std::vector<float> angles = rope_angles(setup.model(), setup.length);
  backend.upload(buffers_.scratch.angles.matrix(1, std::ssize(angles)), view_of(angles));
}

Stage::~Stage() = default;

template <typename Work>
void Stage::differentiate(UnitId unit, const MicroBatch& batch, const Work& work) {
  if (batch.size() > 0) work(gradients_.open(unit));
  gradients_.gradients_ready(unit);
}

void Stage::run(const Action& action, const MicroBatch& batch, std::optional<UnitId> then) {
  if (action.pass == Pass::forward) {
    forward(action.chunk, batch, then);
  } else {
    backward(action.chunk, batch, then);
  }
}

void Stage::forward(int chunk, const MicroBatch& batch, std::optional<UnitId> then) {
  if (chunk == 0) {
    const Tensor weights =
        weights_.acquire(ParameterTable::embedding_unit(), ParameterTable::layer_unit(0));
    if (batch.size() > 0) ends_->embed(residual(chunk, 0, batch), batch, weights);
  }
  const Range layers = setup_.layout.layers_of(chunk);
  for (Index at = 0; at < layers.size(); ++at) {
    const UnitId unit = ParameterTable::layer_unit(layers.begin + at);
    const Tensor weights = weights_.acquire(unit, at + 1 < layers.size() ? unit + 1 : then);
    if (batch.size() == 0) continue;
    layer_->forward(residual(chunk, at + 1, batch),
                    {layers.begin + at, batch, weights, residual(chunk, at, batch),
                     activations(chunk, batch).layers[at]});
  }
}

void Stage::backward(int chunk, const MicroBatch& batch, std::optional<UnitId> then) {
  if (chunk == last_chunk()) head_backward(batch);
  const Range layers = setup_.layout.layers_of(chunk);
  for (Index at = layers.size() - 1; at >= 0; --at) {
    const UnitId unit = ParameterTable::layer_unit(layers.begin + at);
    const Tensor weights = weights_.acquire(unit, at > 0 ? unit - 1 : then);
    differentiate(unit, batch, [&](const Gradient& gradient) {
      layer_->backward(gradient, {layers.begin + at, batch, weights, residual(chunk, at, batch),
                                  activations(chunk, batch).layers[at]});
    });
  }
  if (chunk == 0) {
    differentiate(ParameterTable::embedding_unit(), batch,
                  [&](const Gradient& gradient) { ends_->embed_backward(gradient, batch); });
  }
}

/// Runs the final norm, and returns the head's weights.
Tensor Stage::prepare_head(const MicroBatch& batch, std::optional<UnitId> then) {
  const ParameterTable& table = setup_.layout.table();
  const Tensor weights = weights_.acquire(table.norm_unit(), table.head_unit());
  if (batch.size() > 0) ends_->final_norm(chunk_output(last_chunk(), batch), batch, weights);
  return weights_.acquire(table.head_unit(), then);
}

void Stage::score(const MicroBatch& batch, std::optional<UnitId> then) {
  const Tensor head = prepare_head(batch, then);
  if (batch.size() > 0) ends_->head(nullptr, batch, head);
}

void Stage::head_backward(const MicroBatch& batch) {
  const ParameterTable& table = setup_.layout.table();
  const Tensor head = prepare_head(batch, table.norm_unit());
  differentiate(table.head_unit(), batch,
                [&](const Gradient& gradient) { ends_->head(&gradient, batch, head); });
  const Tensor norm = weights_.acquire(table.norm_unit(), table.norm_unit() - 1);
  differentiate(table.norm_unit(), batch, [&](const Gradient& gradient) {
    ends_->final_norm_backward(gradient, chunk_output(last_chunk(), batch), batch, norm);
  });
}

UnitId Stage::first_unit(const Action& action) const {
  const Range layers = setup_.layout.layers_of(action.chunk);
  if (action.pass == Pass::forward) {
    return action.chunk == 0 ? ParameterTable::embedding_unit()
                             : ParameterTable::layer_unit(layers.begin);
  }
  return action.chunk == last_chunk() ? setup_.layout.table().norm_unit()
                                      : ParameterTable::layer_unit(layers.end - 1);
}

Tensor Stage::input(const Action& action, const MicroBatch& batch) const {
  return action.pass == Pass::forward ? residual(action.chunk, 0, batch) : output(action, batch);
}

Tensor Stage::output(const Action& action, const MicroBatch& batch) const {
  if (action.pass == Pass::forward) return chunk_output(action.chunk, batch);
  return tp_->own(buffers_.scratch.dresidual.first_rows(batch.size()));
}

const ChunkActivations& Stage::activations(int chunk, const MicroBatch& batch) const {
  const std::vector<ChunkActivations>& slots = buffers_.chunks[chunk / setup_.layout.grid().pp];
  return slots[batch.round % std::ssize(slots)];
}

Tensor Stage::residual(int chunk, Index position, const MicroBatch& batch) const {
  return activations(chunk, batch)
      .residuals[position]
      .first_rows(setup_.own_tokens(batch.size()).size());
}

Tensor Stage::chunk_output(int chunk, const MicroBatch& batch) const {
  return residual(chunk, setup_.layout.layers_of(chunk).size(), batch);
}

}  // namespace anygrid
