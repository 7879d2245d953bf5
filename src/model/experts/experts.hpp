#pragma once

#include "balance.hpp"
#include "dispatch.hpp"
#include "expert_parallel.hpp"

namespace anygrid {

/// What the expert layers of a stage share.
struct Experts {
  Experts(const ModelSetup& setup, Backend& backend, const StageGroups& groups,
          const ExpertBuffers& expert_buffers)
      : buffers(expert_buffers),
        dispatcher(setup, backend),
        parallel(setup, backend, groups, buffers),
        balance(setup, backend, groups.cp_counts, buffers) {}

  const ExpertBuffers& buffers;
  Dispatcher dispatcher;
  ExpertParallel parallel;
  Balance balance;
};

}  // namespace anygrid
