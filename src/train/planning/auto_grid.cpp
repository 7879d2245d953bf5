#include "auto_grid.hpp"

#include "anygrid/backend/devices.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/train/device.hpp"
#include "anygrid/train/device_memory.hpp"

namespace anygrid {
namespace {

constexpr double kUsableShareOfMemory = 0.9;

/// Below this, a rank's share of a sequence makes poor products, which the estimate cannot see.
constexpr Index kFewestContextTokens = 2048;

struct Axes {
  GridShape grid;
  DpFactors factors;
};

void add_expert_ranks(std::vector<Axes>& grids, Axes axes, const GridSpace& space, Index experts) {
  const int replicas = axes.grid.dp / axes.factors.cp;
  for (int& ep = axes.factors.ep; ep <= std::clamp<Index>(experts, 1, replicas); ++ep) {
    if (replicas % ep == 0 && ep == space.ep.value_or(ep)) grids.push_back(axes);
  }
}

std::vector<Axes> grids_in(const GridSpace& space, const Config& config, int ranks) {
  const Index most_cp = space.cp.value_or(
      static_cast<int>(std::max<Index>(1, config.tokens.sequence_length / kFewestContextTokens)));
  std::vector<Axes> grids;
  for (int cp = space.cp.value_or(1); cp <= std::min<Index>(most_cp, ranks); ++cp) {
    for (int tp = 1; tp <= std::min<Index>(ranks, Layout::most_slices(config.model)); ++tp) {
      for (int pp = 1; pp <= std::min<Index>(ranks / tp, config.model.layers); ++pp) {
        const int dp = ranks / tp / pp / cp;
        const GridShape grid{tp, dp * cp, pp};
        if (grid.ranks() == ranks && tp == space.tp.value_or(tp) && pp == space.pp.value_or(pp) &&
            dp == space.dp.value_or(dp)) {
          add_expert_ranks(grids, {grid, {cp}}, space, config.model.experts.count);
        }
      }
    }
  }
  return grids;
}

/// What stays the same throughout a search.
struct Search : Resources {
  Search(const Resources& resources, const ModelConfig& model)
      : Resources(resources), table(std::make_shared<ParameterTable>(model)) {}

  RunPlan plan(const Config& config, GridShape grid) const { return {config, grid, device, table}; }

  std::shared_ptr<const ParameterTable> table;
};

/// Fastest first, and without their memory, which takes longer to work out.
std::vector<GridSetting> settings_of(Axes axes, Config config, GridSpace space,
                                     const Search& search) {
  const GridShape grid = axes.grid;
  // Choices without an effect on this grid.
  if (grid.dp == 1) space.zero_stages = {space.zero_stages.back()};
  if (grid.tp == 1) space.sequence_parallel = {bool{space.sequence_parallel.back()}};
  if (grid.pp == 1) space.virtual_stages.resize(1);
  ParallelConfig& keys = config.parallelism;
  if (keys.exact) keys.exact_max_cp = pair_count(config);
  keys.tp = grid.tp;
  keys.cp = axes.factors.cp;
  keys.ep = axes.factors.ep;
  keys.pp = grid.pp;
  std::vector<GridSetting> settings;
  for (const int stages : space.virtual_stages) {
    keys.virtual_stages = stages;
    if (Findings ignored; !choose_grid(config, grid.ranks(), {}, ignored)) continue;
    for (const Recompute recompute : space.recomputations) {
      keys.recompute = recompute;
      for (const bool sequence_parallel : space.sequence_parallel) {
        keys.sequence_parallel = sequence_parallel;
        for (const int zero : space.zero_stages) {
          config.optimizer.zero_stage = zero;
          const RunPlan plan = search.plan(config, grid);
          settings.push_back({config, grid, forecast_step_seconds(plan, search.ranks_per_node)});
        }
      }
    }
  }
  std::ranges::stable_sort(settings, {}, &GridSetting::step_seconds);
  return settings;
}

void weigh(GridSetting& setting, const Search& search) {
  const RunPlan plan = search.plan(setting.config, setting.grid);
  setting.peak_bytes = forecast_memory(plan, search.threads).total();
  setting.fits = setting.peak_bytes <= search.memory_per_rank;
}

bool is_better(const GridSetting& first, const GridSetting& second) {
  if (first.fits != second.fits) return first.fits;
  return first.fits ? first.step_seconds < second.step_seconds
                    : first.peak_bytes < second.peak_bytes;
}

/// The first that fits, or else the leanest.
std::optional<GridSetting> best_of(std::vector<GridSetting> settings, const Search& search) {
  std::optional<GridSetting> best;
  for (GridSetting& setting : settings) {
    weigh(setting, search);
    if (!best || is_better(setting, *best)) best = std::move(setting);
    if (best->fits) break;
  }
  return best;
}

/// The few settings of a space among which is its fastest on any grid, and likewise its leanest.
GridSpace fast_corner(GridSpace space) {
  space.recomputations.resize(1);
  if (space.zero_stages.size() > 1) space.zero_stages = {1};
  return space;
}

GridSpace lean_corner(GridSpace space) {
  space.recomputations = {space.recomputations.back()};
  space.sequence_parallel.resize(1);
  space.virtual_stages.resize(1);
  // ZeRO-3's buffers can outweigh what it saves.
  space.zero_stages.resize(std::min<std::size_t>(space.zero_stages.size(), 3));
  return space;
}

std::optional<GridSetting> settle_grid(Axes grid, const Config& config, const GridSpace& space,
                                       const Search& search) {
  std::optional<GridSetting> lean =
      best_of(settings_of(grid, config, lean_corner(space), search), search);
  if (!lean || !lean->fits) return lean;
  return best_of(settings_of(grid, config, space, search), search);
}

}  // namespace

Resources survey_resources(const std::string& device, const Communicator& world) {
  const DeviceChoice choice = choose_device(device, world);
  const Communicator node = world.split_by_node();
  Index memory = host_memory_per_rank(world);
  if (choice.backend->device() == Device::cuda) {
    const GpuSurvey gpus = survey_gpus();
    memory = gpus.memory_bytes / (choice.ranks_share_gpu ? ceil_div(node.size(), gpus.count) : 1);
  }
  return {world.size(), static_cast<int>(world.reduced<Index>(node.size(), Reduce::min)),
          choice.backend->device(),
          static_cast<int>(world.reduced<Index>(choice.threads, Reduce::max)),
          world.reduced(memory, Reduce::min)};
}

std::vector<GridSetting> settle_each_grid(const Config& config, const GridSpace& space,
                                          const Resources& resources) {
  const Search search(resources, config.model);
  std::vector<GridSetting> settled;
  for (const Axes grid : grids_in(space, config, resources.ranks)) {
    if (std::optional<GridSetting> best = settle_grid(grid, config, space, search))
      settled.push_back(std::move(*best));
  }
  std::ranges::stable_sort(settled, is_better);
  return settled;
}

std::optional<GridSetting> settle_best_grid(const Config& config, const GridSpace& space,
                                            Resources resources) {
  resources.memory_per_rank =
      static_cast<Index>(kUsableShareOfMemory * static_cast<double>(resources.memory_per_rank));
  const Search search(resources, config.model);
  std::vector<GridSetting> bounds;
  for (const Axes grid : grids_in(space, config, resources.ranks)) {
    const std::vector<GridSetting> fast = settings_of(grid, config, fast_corner(space), search);
    if (!fast.empty()) bounds.push_back(fast.front());
  }
  std::ranges::stable_sort(bounds, {}, &GridSetting::step_seconds);
  std::optional<GridSetting> best;
  for (const GridSetting& bound : bounds) {
    if (best && best->fits && best->step_seconds <= bound.step_seconds) break;
    std::optional<GridSetting> setting =
        settle_grid({bound.grid, dp_factors(bound.config)}, config, space, search);
    if (setting && (!best || is_better(*setting, *best))) best = std::move(setting);
  }
  return best;
}

std::string flags_for(const GridSetting& setting, const ParallelConfig& given) {
  const ParallelConfig& keys = setting.config.parallelism;
  std::string flags =
      fmt::format("--tp {}{} --dp {}{} --pp {} --zero {}", setting.grid.tp,
                  keys.cp > 1 || given.cp > 1 ? fmt::format(" --cp {}", keys.cp) : "",
                  setting.grid.dp / keys.cp,
                  keys.ep > 1 || given.ep > 1 ? fmt::format(" --ep {}", keys.ep) : "",
                  setting.grid.pp, setting.config.optimizer.zero_stage);
  const auto set = [&](bool differs, std::string_view key, const auto& value) {
    if (differs) flags += fmt::format(" --set parallelism.{}={}", key, value);
  };
  const auto differs_in = [&](Recompute kind) {
    return (keys.recompute == kind) != (given.recompute == kind);
  };
  set(differs_in(Recompute::full), "recompute_layer", keys.recompute == Recompute::full);
  set(differs_in(Recompute::selective) && keys.recompute != Recompute::full,
      "recompute_granularity", keys.recompute == Recompute::selective ? "selective" : "none");
  set(keys.tp > 1 && keys.sequence_parallel != given.sequence_parallel, "tp_mode",
      keys.sequence_parallel ? "REDUCE_SCATTER" : "ALL_REDUCE");
  set(keys.pp > 1 && keys.virtual_stages != given.virtual_stages, "pp_virtual_stages",
      keys.virtual_stages);
  set(keys.pp > 1 && keys.engine != given.engine, "pp_engine", "1f1b");
  return flags;
}

}  // namespace anygrid
