#include "anygrid/optim/buffers.hpp"

#include "anygrid/backend/backend.hpp"
#include "rounding_check.hpp"

namespace anygrid {
namespace {

HeldRange hold(Arena& arena, Use use, Range range) {
  return {range, arena.take(use, DType::f32, 1, range.size())};
}

GradientSum allocate_sum(Arena& arena, const OptimizerSetup& setup, const UnitState& unit) {
  const Range whole{0, unit.layout.size()};
  const bool has_several_groups = setup.keeps_groups() && setup.batch.rounds() > setup.group_size;
  const bool sums_elsewhere = setup.scatters_gradients() || has_several_groups;
  GradientSum sum{hold(arena, Use::gradients, sums_elsewhere ? setup.updated(unit) : whole),
                  unit.layout.shards};
  if (setup.keeps_groups())
    sum.group = has_several_groups ? hold(arena, Use::gradients, whole).values : sum.held.values;
  if (setup.owner_sums_groups()) sum.group = hold(arena, Use::gradients, unit.shard).values;
  return sum;
}

void allocate_for_training(OptimizerBuffers& buffers, Arena& arena, const OptimizerSetup& setup,
                           UnitState& unit) {
  const Range whole{0, unit.layout.size()};
  const Range updated = setup.updated(unit);
  const bool keeps_whole = setup.zero_stage < 3;
  const bool computes_on_master = setup.dtype == DType::f32;
  const HeldRange master = computes_on_master
                               ? hold(arena, Use::weights, keeps_whole ? whole : updated)
                               : hold(arena, Use::optimizer, updated);
  unit.slots = {master, hold(arena, Use::optimizer, updated), hold(arena, Use::optimizer, updated)};
  Tensor compute;
  if (keeps_whole)
    compute =
        computes_on_master ? master.values : arena.take(Use::weights, setup.dtype, 1, whole.size());
  buffers.sum_of[unit.unit] = std::ssize(buffers.sums);
  buffers.compute.push_back(compute);
  buffers.sums.push_back(allocate_sum(arena, setup, unit));
}

void allocate_for_evaluation(OptimizerBuffers& buffers, Arena& arena, const OptimizerSetup& setup,
                             UnitState& unit) {
  const bool keeps_whole = setup.zero_stage < 3;
  const Range range = keeps_whole ? Range{0, unit.layout.size()} : unit.shard;
  const HeldRange weights{range, arena.take(Use::weights, setup.dtype, 1, range.size())};
  unit.slots = {HeldRange{setup.updated(unit), weights.part(setup.updated(unit))}};
  buffers.compute.push_back(keeps_whole ? weights.values : Tensor{});
}

void allocate_unit(OptimizerBuffers& buffers, Arena& arena, const OptimizerSetup& setup,
                   UnitId id) {
  UnitState unit{.unit = id, .layout = setup.layout.unit(id, setup.point.tp)};
  unit.shard = unit.layout.shards[setup.point.dp];
  (setup.trains ? allocate_for_training : allocate_for_evaluation)(buffers, arena, setup, unit);
  buffers.state_of[id] = std::ssize(buffers.state);
  buffers.state.push_back(std::move(unit));
}

void allocate_staging(OptimizerBuffers& buffers, Arena& arena, const OptimizerSetup& setup) {
  Index largest = 0;
  for (const UnitState& unit : buffers.state) largest = std::max(largest, unit.layout.size());
  const bool alone = setup.layout.grid().dp == 1;
  if (setup.zero_stage == 3) {
    for (Tensor& buffer : buffers.gathered)
      buffer = arena.take(Use::weights, setup.dtype, 1, largest);
  }
  if (!setup.trains) return;
  const Index pairs = setup.zigzag.own_pairs().size();
  if (setup.scatters_gradients() || setup.keeps_groups())
    buffers.scratch.fill(arena.take(Use::gradients, DType::f32, 1, pairs * largest));
  if (setup.scatters_gradients() && !alone)
    buffers.scratch[1] = arena.take(Use::gradients, DType::f32, 1, pairs * largest);
  if (setup.exact && !alone) {
    const Zigzag sent = setup.keeps_groups() ? Zigzag{} : setup.zigzag;
    buffers.inbox =
        arena.take(Use::communication, DType::f32, 1, largest / sent.ranks * sent.pairs);
  }
  if (setup.dtype != DType::f32 && setup.zero_stage < 3)
    buffers.rounding = allocate_rounding_scratch(arena, std::ssize(buffers.state), largest);
}

}  // namespace

OptimizerBuffers carve_optimizer(Arena& arena, const OptimizerSetup& setup) {
  const Layout& layout = setup.layout;
  OptimizerBuffers buffers;
  buffers.state_of.assign(layout.table().unit_count(), -1);
  buffers.sum_of = buffers.state_of;
  for (const UnitId unit : layout.stored_units(setup.point.pp))
    allocate_unit(buffers, arena, setup, unit);

  const UnitId head = layout.table().head_unit();
  if (layout.storage_of(head) != head) {
    buffers.state_of[head] = buffers.state_of[layout.storage_of(head)];
    buffers.sum_of[head] = buffers.sum_of[layout.storage_of(head)];
    // Across a pipeline the two uses are summed apart and added once; exact mode must do the same.
    if (setup.exact && setup.trains) {
      buffers.sum_of[head] = std::ssize(buffers.sums);
      buffers.sums.push_back(allocate_sum(arena, setup, buffers.state[buffers.state_of[head]]));
    }
  }
  allocate_staging(buffers, arena, setup);
  buffers.squares = setup.exact ? arena.take(Use::scratch, DType::u64, 1, kSquareBins)
                                : arena.take(Use::scratch, DType::f64, 1, 1);
  return buffers;
}

}  // namespace anygrid
