#pragma once

#include <omp.h>

#include "../kernels.hpp"
#include "simd.hpp"

namespace anygrid::cpu {

/// Work is counted in elements touched, which take about a cycle each. Less than this much does
/// not repay waking a thread.
inline constexpr Index kWorkPerThread = 16 * 1024;

inline Index useful_threads(const Team& team, Index work) {
  return std::clamp<Index>(work / kWorkPerThread, 1, team.threads);
}

/// Calls task(index, the thread's work space) for each index below `count`, in any order.
template <typename Task>
void for_tasks(const Team& team, Index count, Index work, const Task& task) {
  // Not inlined, so that no arithmetic moves across the change of mode.
  const auto run = [&](Index index, int thread)
                       __attribute__((noinline)) { task(index, team.own.row<float>(thread)); };
  if (count <= 1 || useful_threads(team, work) == 1) {
    const FlushSubnormals flush;
    for (Index index = 0; index < count; ++index) run(index, 0);
    return;
  }
  // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
#pragma omp parallel num_threads(team.threads)
  {
    const FlushSubnormals flush;
#pragma omp for schedule(dynamic) nowait
    for (Index index = 0; index < count; ++index) run(index, omp_get_thread_num());
  }
}

/// Cuts [0, count) at multiples of `granule` into a range for each useful thread. The cuts depend
/// on the thread count, so no result may depend on them.
template <typename Body>
void for_ranges(const Team& team, Index count, Index granule, Index work, const Body& body) {
  const Index granules = ceil_div(count, granule);
  const Partition cuts{granules, std::min(granules, useful_threads(team, work)), granule};
  for_tasks(team, cuts.parts, work,
            [&](Index part, float*) { body(intersect(cuts[part], {0, count})); });
}

/// Calls body(row) for each row of `shape`.
template <typename Body>
void for_rows(const Team& team, const Tensor& shape, const Body& body) {
  for_ranges(team, shape.rows, 1, shape.size(), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) body(row);
  });
}

/// Calls body(row, columns) to cover `shape`, which may be one long row.
template <typename Body>
void for_runs(const Team& team, const Tensor& shape, const Body& body) {
  for_ranges(team, shape.size(), 64, shape.size(), [&](Range elements) {
    for (Index row = elements.begin / shape.cols; row * shape.cols < elements.end; ++row)
      body(row, intersect(elements.shifted(-row * shape.cols), {0, shape.cols}));
  });
}

}  // namespace anygrid::cpu
