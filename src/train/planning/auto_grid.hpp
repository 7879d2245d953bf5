#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/train/forecast.hpp"

/// The search behind `--grid auto` and search_grids().
namespace anygrid {

class Communicator;

/// The settings among which a search chooses. Of two that are equally fast, the earlier wins.
struct GridSpace {
  std::optional<int> tp;
  std::optional<int> dp;
  std::optional<int> pp;
  std::optional<int> cp;
  std::optional<int> ep;
  std::vector<int> zero_stages = {3, 2, 1, 0};
  std::vector<Recompute> recomputations = {Recompute::none, Recompute::selective, Recompute::full};
  std::vector<bool> sequence_parallel = {true, false};
  std::vector<int> virtual_stages = {1, 2, 4};
};

/// What a job has to run on.
struct Resources {
  int ranks = 1;
  int ranks_per_node = kAssumedRanksPerNode;
  Device device = Device::cpu;
  int threads = 1;
  Index memory_per_rank = 0;
};

/// Of the job's poorest rank. `device` is auto, cpu or cuda. Collective.
Resources survey_resources(const std::string& device, const Communicator& world);

struct GridSetting {
  Config config;
  GridShape grid;
  double step_seconds = 0;
  Index peak_bytes = 0;
  bool fits = false;
};

/// For each grid of the space, its fastest setting that fits, or else its leanest; best first.
std::vector<GridSetting> settle_each_grid(const Config& config, const GridSpace& space,
                                          const Resources& resources);

/// The fastest that leaves a tenth of the memory free, or else the leanest. Nothing if the space
/// has no grid for the model.
std::optional<GridSetting> settle_best_grid(const Config& config, const GridSpace& space,
                                            Resources resources);

/// The flags that give `setting`, for a config that has `given`.
std::string flags_for(const GridSetting& setting, const ParallelConfig& given);

}  // namespace anygrid
