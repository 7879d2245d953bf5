#pragma once

#include <algorithm>

#include "anygrid/train/run_plan.hpp"

/// What the forecasts of memory, traffic and time have in common.
namespace anygrid {

inline double real(Index value) {
  return static_cast<double>(value);
}

/// The share of a buffer that each rank of a group sends in a reduce-scatter or an all-gather.
inline double ring_share(int ranks) {
  return 1 - 1.0 / ranks;
}

/// The passes over a micro-batch, or over one of its pairs, that the busiest rank makes in a step.
inline Index passes_of(const RunPlan& plan) {
  return plan.batch().rounds() * plan.zigzag({}).own_pairs().size();
}

inline Index first_rank_kv_heads(const ModelSetup& setup) {
  Index kv_heads = 0;
  for (Index slice = 0; slice < setup.slices().end; ++slice) kv_heads += setup.kv_heads(slice);
  return kv_heads;
}

inline Index expert_layers_on(const Layout& layout, int stage) {
  const auto holds_experts = [&](UnitId unit) { return layout.table().holds_experts(unit); };
  return std::ranges::count_if(layout.stored_units(stage), holds_experts);
}

}  // namespace anygrid
