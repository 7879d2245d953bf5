#include "job_grid.hpp"

#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/data/files.hpp"
#include "config/node.hpp"

namespace anygrid {
namespace {

/// Whether --set gives this key, by its path or within a map.
bool is_set(const JobArguments& arguments, std::string_view key,
            std::string_view section = "parallelism") {
  config::Node given;
  for (const std::string& text : arguments.overrides)
    Findings().attempt([&] { config::apply_override(given, text); });
  const config::Node* keys = given.find(section);
  return keys != nullptr && keys->find(key) != nullptr;
}

/// All that no flag has fixed. `config` has the flags' values.
GridSpace space_left_by(const JobArguments& arguments, const Config& config) {
  const ParallelConfig& keys = config.parallelism;
  GridSpace space{.dp = arguments.dp};
  if (arguments.tp || is_set(arguments, "tp")) space.tp = keys.tp;
  if (arguments.cp || is_set(arguments, "context_parallel_size")) space.cp = keys.cp;
  if (arguments.ep || is_set(arguments, "expert_parallel_size")) space.ep = keys.ep;
  if (arguments.pp || is_set(arguments, "pp")) space.pp = keys.pp;
  if (arguments.zero || is_set(arguments, "zero_stage", "optimizer"))
    space.zero_stages = {config.optimizer.zero_stage};
  if (is_set(arguments, "recompute_layer") || is_set(arguments, "recompute_granularity"))
    space.recomputations = {keys.recompute};
  if (is_set(arguments, "tp_mode")) space.sequence_parallel = {keys.sequence_parallel};
  if (is_set(arguments, "pp_virtual_stages")) space.virtual_stages = {keys.virtual_stages};
  return space;
}

/// After lost nodes or a requeue, the flags describe an allocation that is no more.
std::optional<GridShape> refit_grid(Config& config, const Resources& resources,
                                    Findings& findings) {
  Findings faults;
  if (const std::optional<GridShape> grid = choose_grid(config, resources.ranks, {}, faults)) {
    const RunPlan plan(config, *grid, resources.device);
    if (forecast_memory(plan, resources.threads).total() <= resources.memory_per_rank) return grid;
  }
  findings.warnings.push_back(
      fmt::format("the given grid does not fit the {} that the job now has, so it chooses another",
                  plural(resources.ranks, "rank")));
  return choose_own_grid(config, {}, resources, findings);
}

}  // namespace

std::optional<GridShape> choose_own_grid(Config& config, const JobArguments& arguments,
                                         const Resources& resources, Findings& findings) {
  const ParallelConfig given = config.parallelism;
  const GridSpace space = space_left_by(arguments, config);
  ParallelConfig& keys = config.parallelism;
  if (!is_set(arguments, "pp_engine")) keys.engine = PipelineEngine::one_forward_one_backward;
  const std::optional<GridSetting> best = settle_best_grid(config, space, resources);
  if (!best) {  // The plainest grid that the flags allow shows why.
    keys.tp = space.tp.value_or(1);
    keys.cp = space.cp.value_or(1);
    keys.ep = space.ep.value_or(1);
    keys.pp = space.pp.value_or(1);
    keys.virtual_stages = space.virtual_stages.front();
    return choose_grid(config, resources.ranks, space.dp, findings);
  }
  config = best->config;
  findings.notes.push_back(fmt::format(
      "--grid auto chose {}, which needs {} of the {} that a rank has", flags_for(*best, given),
      format_bytes(best->peak_bytes), format_bytes(resources.memory_per_rank)));
  if (!best->fits) {
    findings.warnings.emplace_back(
        "no grid leaves a tenth of the memory free, so --grid auto took the leanest; use more "
        "ranks or a smaller tokens.micro_batch_size");
  }
  return best->grid;
}

std::optional<GridShape> settle_job_grid(Config& config, const JobArguments& arguments,
                                         const Communicator& world, Findings& findings) {
  const bool refits =
      world.reduced<Index>(environment("ANYGRID_FIT_GRID") ? 1 : 0, Reduce::max) > 0;
  if (!arguments.chooses_grid && !refits)
    return choose_grid(config, world.size(), arguments.dp, findings);
  const Resources resources = survey_resources(arguments.device, world);
  if (arguments.chooses_grid) {
    const std::size_t problems = findings.problems.size();
    const std::optional<GridShape> grid = choose_own_grid(config, arguments, resources, findings);
    if (!refits) return grid;
    findings.problems.resize(problems);
  }
  return refit_grid(config, resources, findings);
}

}  // namespace anygrid
