#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace anygrid::cpu {

/// Work is counted in elements touched, which take about a cycle each. Less than this much does
/// not repay waking a thread.
inline constexpr Index kWorkPerThread = 16 * 1024;

inline Index useful_threads(const Team& team, Index work) {
  return std::clamp<Index>(work / kWorkPerThread, 1, team.threads);
}

using TaskFunction = void (*)(const void* task, Index index, float* space);
void run_tasks(const Team& team, Index count, Index work, TaskFunction call, const void* task);

/// Calls task(index, the thread's work space) for each index below `count`, in any order.
template <typename Task>
void for_tasks(const Team& team, Index count, Index work, const Task& task) {
  const auto call = [](const void* erased, Index index, float* space) {
    (*static_cast<const Task*>(erased))(index, space);
  };
  run_tasks(team, count, work, call, &task);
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
