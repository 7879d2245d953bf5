#pragma once

#include <string>
#include <utility>
#include <vector>

#include "anygrid/train/run_plan.hpp"

/// What a run will cost, calculated from its plan without allocating anything.
namespace anygrid {

/// A rank's memory by kind: on the GPU if it has one.
struct MemoryForecast {
  std::vector<std::pair<std::string, Index>> kinds;
  Index host_bytes = 0;  ///< Beside a GPU's: the checkpoint snapshot and buffers.

  Index total() const;

  /// The total without the allowance for the runtime: what the job's own allocations come to.
  Index buffer_bytes() const;

  /// Without gradients, moments and snapshot. Superseded by forecast_evaluation(), which is exact.
  MemoryForecast for_evaluation() const;
};

MemoryForecast forecast_memory(const RunPlan& plan, GridPoint point, int threads);

/// Of the rank that needs most.
MemoryForecast forecast_memory(const RunPlan& plan, int threads);

/// Of a rank that only evaluates.
MemoryForecast forecast_evaluation(const RunPlan& plan, GridPoint point, int threads);

/// Bytes that a rank sends in a step, if sums and gathers go round a ring.
struct Traffic {
  double tp = 0;
  double dp = 0;
  double pipeline = 0;
  double cp = 0;
  double ep = 0;  ///< If all experts are chosen equally often.
};

/// Each figure is that of the stage which sends most.
Traffic forecast_traffic(const RunPlan& plan);

/// The share of a step that a stage spends waiting for the pipeline to fill and drain.
double pipeline_bubble(const RunPlan& plan);

/// Operations of both passes for one token: 6 for each weight in a product, and causal attention.
/// Recomputation does not count.
double model_flops_per_token(const Config& config);

/// Operations and bytes in a second, for each rank.
struct AssumedSpeeds {
  double flops = 0;
  double within_node = 0;
  double between_nodes = 0;
};
AssumedSpeeds assumed_speeds(const RunPlan& plan);

inline constexpr int kAssumedRanksPerNode = 8;

/// A rough time from those speeds.
double forecast_step_seconds(const RunPlan& plan, int ranks_per_node);

/// The same with kAssumedRanksPerNode.
double relative_step_time(const RunPlan& plan);

/// Layers on each pipeline stage.
std::vector<Index> layers_per_stage(const Layout& layout);

}  // namespace anygrid
