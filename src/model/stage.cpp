#include "anygrid/model/stage.hpp"

#include <functional>

#include "anygrid/core/error.hpp"
#include "anygrid/model/rope.hpp"
#include "experts/experts.hpp"
#include "layer.hpp"
#include "vocabulary.hpp"

namespace anygrid {
namespace {

enum class Needs { weights, weights_and_gradient, gradient };

/// One unit's part of a pass.
struct Task {
  UnitId unit = 0;
  Needs needs = Needs::weights;
  std::function<void(UnitPasses)> work;
  std::optional<UnitId> experts = {};  ///< Needed in the same way as `unit`.
};

/// For work in which tokens do not meet.
Task for_each_pair(UnitId unit, Needs needs, void (*work)(const UnitPass&)) {
  return {unit, needs, [work](UnitPasses passes) { std::ranges::for_each(passes, work); }};
}

using Tasks = std::vector<Task>;

/// The passes of one pipeline chunk, each as the list of its units.
struct ChunkPasses {
  Tasks forward;
  Tasks backward;
  Tasks loss;    ///< May follow the last chunk's forward pass, in place of its backward pass.
  Tasks logits;  ///< Likewise.
};

ChunkPasses list_passes(const Layout& layout, int chunk) {
  const ParameterTable& table = layout.table();
  const Range layers = layout.layers_of(chunk);
  ChunkPasses passes;
  if (chunk == 0) {
    passes.forward.push_back(
        for_each_pair(ParameterTable::embedding_unit(), Needs::weights, embed));
    passes.backward.push_back(
        for_each_pair(ParameterTable::embedding_unit(), Needs::gradient, embed_backward));
  }
  for (Index at = 0; at < layers.size(); ++at) {
    const UnitId unit = ParameterTable::layer_unit(layers.begin + at);
    const auto layer = std::make_shared<const Layer>(layout.model(), layers.begin + at);
    const auto work = [=](Pass direction) {
      return [=](UnitPasses pairs) {
        if (pairs[0].batch.size() == 0) return layer->serve(direction, at, pairs);
        direction == Pass::forward ? layer->forward(at, pairs) : layer->backward(at, pairs);
      };
    };
    const std::optional<UnitId> experts = table.experts_of(unit);
    passes.forward.push_back({unit, Needs::weights, work(Pass::forward), experts});
    passes.backward.push_back({unit, Needs::weights_and_gradient, work(Pass::backward), experts});
  }
  std::reverse(passes.backward.begin(), passes.backward.end());
  if (chunk == layout.chunks() - 1) {
    const Task norm = for_each_pair(table.norm_unit(), Needs::weights, final_norm);
    const Task head =
        for_each_pair(table.head_unit(), Needs::weights_and_gradient, head_loss_and_backward);
    const Task norm_backward =
        for_each_pair(table.norm_unit(), Needs::weights_and_gradient, final_norm_backward);
    passes.backward.insert(passes.backward.begin(), {norm, head, norm_backward});
    passes.loss = {norm, for_each_pair(table.head_unit(), Needs::weights, head_loss)};
    passes.logits = {norm, for_each_pair(table.head_unit(), Needs::weights, head_logits)};
  }
  return passes;
}

}  // namespace

struct Stage::Parts {
  Parts(const ModelSetup& model_setup, ModelBuffers model_buffers, Backend& device,
        const StageGroups& groups, WeightSource& source, GradientSink* sink)
      : setup(model_setup),
        buffers(std::move(model_buffers)),
        backend(device),
        tp(setup, backend, *groups.tp, buffers.scratch.sums),
        cp(setup, backend, groups.cp, buffers.context),
        weights(source),
        gradients(sink),
        offsets(setup.layout.table().unit_count()) {
    const Layout& layout = setup.layout;
    for (int chunk = setup.point.pp; chunk < layout.chunks(); chunk += layout.grid().pp) {
      chunks.push_back(list_passes(layout, chunk));
      for (const Task& task : chunks.back().backward) {
        offsets[task.unit].emplace(setup, task.unit);
        if (task.experts) offsets[*task.experts].emplace(setup, *task.experts);
      }
    }
    if (layout.model().experts.count > 0) experts.emplace(setup, backend, groups, buffers.experts);
    std::vector<float> angles = rope_angles(setup.model(), setup.length);
    backend.upload(buffers.scratch.angles.matrix(1, std::ssize(angles)), view_of(angles));
  }

  const ChunkPasses& passes_of(int chunk) const { return chunks[chunk / setup.layout.grid().pp]; }

  const Tasks& tasks_of(const Action& action) const {
    const ChunkPasses& passes = passes_of(action.chunk);
    return action.pass == Pass::forward ? passes.forward : passes.backward;
  }

  const ModelBuffers& buffers_of(const MicroBatch& batch) const {
    return batch.pair == 0 ? buffers : buffers.later_pairs[batch.pair - 1];
  }

  const ChunkActivations& saved_for(int chunk, const MicroBatch& batch) const {
    const std::vector<ChunkActivations>& in_flight =
        buffers_of(batch).chunks[chunk / setup.layout.grid().pp];
    return in_flight[batch.round % std::ssize(in_flight)];
  }

  void work_on(const Task& task, Tensor flat, RoutedExperts routed, int chunk,
               std::span<const MicroBatch> pairs) {
    const UnitOffsets& unit = *offsets[task.unit];
    const bool has_gradient = task.needs != Needs::weights;
    const Gradient gradient =
        has_gradient && pairs[0].size() > 0 ? gradients->open(task.unit) : Gradient{};
    if (has_gradient && task.experts) routed.gradient = gradients->open(*task.experts);
    unit_passes.clear();
    for (const MicroBatch& batch : pairs) {
      unit_passes.push_back(
          {setup, backend, tp, cp, buffers_of(batch).scratch, batch, saved_for(chunk, batch),
           UnitTensors{unit, flat},
           UnitTensors{unit, gradient.flat.row_range({batch.pair, batch.pair + 1})}, gradient.write,
           experts ? &*experts : nullptr, routed});
    }
    task.work(unit_passes);
  }

  RoutedExperts acquire_experts(std::span<const Task> tasks_left, std::optional<UnitId> then) {
    const std::optional<UnitId> unit = tasks_left.front().experts;
    if (!unit) return {};
    std::optional<UnitId> next;
    for (const Task& later : tasks_left.subspan(1)) {
      if (!next) next = later.experts;
    }
    if (!next && then) next = setup.layout.table().experts_of(*then);
    return {&*offsets[*unit], weights.acquire(*unit, next), {}};
  }

  /// Names each unit's successor as it acquires the weights, so that ZeRO-3 can prefetch them.
  void run(const Tasks& tasks, int chunk, std::span<const MicroBatch> pairs,
           std::optional<UnitId> then) {
    const auto needs_weights = [](const Task& task) { return task.needs != Needs::gradient; };
    for (auto task = tasks.begin(); task != tasks.end(); ++task) {
      const auto next = std::find_if(task + 1, tasks.end(), needs_weights);
      const bool has_gradient = task->needs != Needs::weights;
      ensure(gradients != nullptr || !has_gradient, "a backward pass has a gradient sink");
      Tensor flat;
      if (needs_weights(*task))
        flat = weights.acquire(task->unit, next == tasks.end() ? then : next->unit);
      const RoutedExperts routed = acquire_experts({task, tasks.end()}, then);
      if (pairs[0].size() > 0 || task->experts) work_on(*task, flat, routed, chunk, pairs);
      if (has_gradient) gradients->gradients_ready(task->unit);
      if (has_gradient && task->experts) gradients->gradients_ready(*task->experts);
    }
  }

  ModelSetup setup;
  ModelBuffers buffers;
  Backend& backend;
  TensorParallel tp;
  ContextParallel cp;
  std::optional<Experts> experts;
  WeightSource& weights;
  GradientSink* gradients;
  std::vector<std::optional<UnitOffsets>> offsets;  ///< By UnitId, for this stage's units.
  std::vector<ChunkPasses> chunks;                  ///< By virtual stage.
  std::vector<UnitPass> unit_passes;                ///< Of the task at hand.
};

Stage::Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
             WeightSource& weights, GradientSink& gradients)
    : Stage(setup, std::move(buffers), backend, StageGroups{&tp}, weights, gradients) {}

Stage::Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend,
             const StageGroups& groups, WeightSource& weights, GradientSink& gradients)
    : parts_(std::make_unique<Parts>(setup, std::move(buffers), backend, groups, weights,
                                     &gradients)) {}

Stage::Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
             WeightSource& weights)
    : parts_(std::make_unique<Parts>(setup, std::move(buffers), backend, StageGroups{&tp}, weights,
                                     nullptr)) {}

Stage::~Stage() = default;

void Stage::run(const Action& action, const MicroBatch& batch, std::optional<UnitId> then) {
  run_pairs(action, {&batch, 1}, then);
}

void Stage::run_pairs(const Action& action, std::span<const MicroBatch> pairs,
                      std::optional<UnitId> then) {
  parts_->run(parts_->tasks_of(action), action.chunk, pairs, then);
}

void Stage::score(const MicroBatch& batch, std::optional<UnitId> then) {
  parts_->run(parts_->chunks.back().loss, parts_->setup.layout.chunks() - 1, {&batch, 1}, then);
}

void Stage::evaluate(const Action& action, const MicroBatch& batch, std::optional<UnitId> then) {
  evaluate_pairs(action, {&batch, 1}, then);
}

void Stage::evaluate_pairs(const Action& action, std::span<const MicroBatch> pairs,
                           std::optional<UnitId> then) {
  const Tasks& loss = parts_->passes_of(action.chunk).loss;
  run_pairs(action, pairs, loss.empty() ? then : loss.front().unit);
  parts_->run(loss, action.chunk, pairs, then);
}

void Stage::predict(const MicroBatch& batch) {
  const Layout& layout = parts_->setup.layout;
  ensure(layout.slices() == 1 && layout.chunks() == 1, "one rank has the whole model, uncut");
  const Tasks& logits = parts_->passes_of(0).logits;
  run({Pass::forward}, batch, logits.front().unit);
  parts_->run(logits, 0, {&batch, 1}, std::nullopt);
}

void Stage::begin_step(double labels_per_sample) {
  if (parts_->experts) parts_->experts->balance.begin_step(labels_per_sample);
}

std::span<double> Stage::routing_sums() {
  return parts_->experts ? parts_->experts->balance.sums() : std::span<double>();
}

UnitId Stage::first_unit(const Action& action) const {
  return parts_->tasks_of(action).front().unit;
}

Tensor Stage::input(const Action& action, const MicroBatch& batch) const {
  if (action.pass == Pass::backward) return output(action, batch);
  return parts_->tp.own_rows(parts_->saved_for(action.chunk, batch).residuals.front(),
                             batch.size());
}

Tensor Stage::output(const Action& action, const MicroBatch& batch) const {
  if (action.pass == Pass::backward)
    return parts_->tp.own(parts_->buffers_of(batch).scratch.dresidual.first_rows(batch.size()));
  return parts_->tp.own_rows(parts_->saved_for(action.chunk, batch).residuals.back(), batch.size());
}

}  // namespace anygrid
