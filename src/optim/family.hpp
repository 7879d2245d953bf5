#pragma once

#include "anygrid/comm/grid.hpp"
#include "anygrid/optim/buffers.hpp"

namespace anygrid {

/// Units that the same ranks have. The routed experts are one family, and all others a second. A
/// layer works on a unit of each at the same time, so each has its own staging.
struct Family {
  static Family of_dense(const OptimizerSetup& setup, const OptimizerBuffers& buffers,
                         const Grid& grid) {
    return {setup, buffers, {buffers.gathered, buffers.scratch, buffers.inbox}, grid.dp(), false};
  }

  static Family of_experts(const OptimizerSetup& setup, const OptimizerBuffers& buffers,
                           const Grid& grid) {
    return {setup.for_experts(), buffers, buffers.expert_staging, grid.expert_dp(), true};
  }

  bool has(UnitId unit) const { return setup.layout.table().holds_experts(unit) == are_experts; }

  OptimizerSetup setup;
  const OptimizerBuffers& buffers;  ///< Of both families.
  Staging staging;
  Collectives& replicas;
  bool are_experts;
};

}  // namespace anygrid
