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
  UnitState unit{.unit = id, .layout = setup.layout.unit_at(id, setup.point)};
  unit.shard = unit.layout.own_shard();
  (setup.trains ? allocate_for_training : allocate_for_evaluation)(buffers, arena, setup, unit);
  buffers.state_of[id] = std::ssize(buffers.state);
  buffers.state.push_back(std::move(unit));
}

/// For units of up to `largest` elements, each of which `ranks` ranks have.
Staging allocate_staging(Arena& arena, const OptimizerSetup& setup, Index largest, int ranks) {
  Staging staging;
  if (largest == 0) return staging;
  if (setup.zero_stage == 3) {
    for (Tensor& buffer : staging.gathered)
      buffer = arena.take(Use::weights, setup.dtype, 1, largest);
  }
  if (!setup.trains) return staging;
  if (setup.scatters_gradients() || setup.keeps_groups())
    staging.scratch.fill(arena.take(Use::gradients, DType::f32, 1, setup.terms() * largest));
  if (setup.scatters_gradients() && ranks > 1)
    staging.scratch[1] = arena.take(Use::gradients, DType::f32, 1, setup.terms() * largest);
  if (setup.exact && ranks > 1) {
    const Zigzag sent = setup.keeps_groups() ? Zigzag{} : setup.zigzag;
    staging.inbox = arena.take(Use::communication, DType::f32, 1,
                               largest / sent.ranks * sent.pairs * setup.senders);
  }
  return staging;
}

}  // namespace

OptimizerSetup OptimizerSetup::for_experts() const {
  OptimizerSetup experts = *this;
  const int ep = layout.factors().ep;
  if (ep > 1 && ep == layout.grid().dp) experts.zero_stage = 0;  // There is nobody to share with.
  if (exact) experts.senders = ep;
  return experts;
}

OptimizerBuffers carve_optimizer(Arena& arena, const OptimizerSetup& setup) {
  const Layout& layout = setup.layout;
  OptimizerBuffers buffers;
  buffers.state_of.assign(layout.table().unit_count(), -1);
  buffers.sum_of = buffers.state_of;
  const OptimizerSetup for_experts = setup.for_experts();
  Index largest = 0;
  Index largest_experts = 0;
  for (const UnitId unit : layout.stored_units(setup.point.pp)) {
    const bool is_experts = layout.table().holds_experts(unit);
    allocate_unit(buffers, arena, is_experts ? for_experts : setup, unit);
    Index& most = is_experts ? largest_experts : largest;
    most = std::max(most, buffers.state.back().layout.size());
  }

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
  const auto [gathered, scratch, inbox] = allocate_staging(arena, setup, largest, layout.grid().dp);
  buffers.gathered = gathered;
  buffers.scratch = scratch;
  buffers.inbox = inbox;
  buffers.expert_staging =
      allocate_staging(arena, for_experts, largest_experts, layout.grid().dp / layout.factors().ep);
  if (setup.trains && setup.dtype != DType::f32 && setup.zero_stage < 3) {
    buffers.rounding = allocate_rounding_scratch(arena, std::ssize(buffers.state),
                                                 std::max(largest, largest_experts));
  }
  buffers.squares = setup.exact ? arena.take(Use::scratch, DType::u64, 1, kSquareBins)
                                : arena.take(Use::scratch, DType::f64, 1, 1);
  return buffers;
}

}  // namespace anygrid
