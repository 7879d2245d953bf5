// Whether a config can run on a number of ranks, and what to change if not.
#include <cmath>

#include "anygrid/core/text.hpp"
#include "anygrid/train/run_plan.hpp"
#include "virtual_stages.hpp"

namespace anygrid {
namespace {

/// Such as "--tp 1 --pp 1, --tp 2 --pp 1".
std::string usable_grids(const Config& config, int ranks) {
  constexpr std::size_t kMostListed = 8;
  const Index most_tp =
      std::min<Index>(Layout::most_slices(config.model), slice_count(config, ranks));
  const int cp = config.parallelism.cp;
  const bool keeps_cp =
      ranks % cp == 0 && cp <= pair_count(config) && 2 * Index{cp} <= config.tokens.sequence_length;
  const std::string cp_flag = cp == 1 ? "" : fmt::format(" --cp {}", keeps_cp ? cp : 1);
  const int others = keeps_cp ? ranks / cp : ranks;
  std::vector<std::string> grids;
  for (int pp = 1; pp <= ranks && Index{pp} * virtual_stages(config, pp) <= config.model.layers;
       ++pp) {
    for (int tp = 1; tp <= most_tp && grids.size() < kMostListed; ++tp) {
      if (others % (Index{tp} * pp) == 0)
        grids.push_back(fmt::format("--tp {}{} --pp {}", tp, cp_flag, pp));
    }
  }
  return fmt::format("On {}, use for example: {}", plural(ranks, "rank"), join(grids, ", "));
}

std::string slice_limit(const ModelConfig& model) {
  const Index most = Layout::most_slices(model);
  if (most == model.kv_heads)
    return fmt::format("the model's {} (num_key_value_heads)", plural(most, "KV head"));
  return fmt::format("the model's {} of {}",
                     most == model.intermediate    ? "intermediate_size"
                     : most == model.vocabulary    ? "vocab_size"
                     : most == model.experts.width ? "moe_intermediate_size"
                                                   : "shared_expert_intermediate_size",
                     most);
}

std::vector<std::string> grid_faults(const Config& config, int ranks, std::optional<int> dp) {
  const ParallelConfig& parallel = config.parallelism;
  const double replica = 1.0 * parallel.tp * parallel.cp * parallel.pp;
  const int stages = virtual_stages(config, parallel.pp);
  std::vector<std::string> faults;
  if (parallel.tp > Layout::most_slices(config.model)) {
    faults.push_back(
        fmt::format("tp = {} is more than {}", parallel.tp, slice_limit(config.model)));
  } else if (parallel.tp > slice_count(config, parallel.tp)) {
    faults.push_back(fmt::format("tp = {} is more than parallelism.exact_max_tp = {}", parallel.tp,
                                 slice_count(config, parallel.tp)));
  }
  if (parallel.cp > pair_count(config)) {
    faults.push_back(fmt::format(
        "cp = {} is more than parallelism.exact_max_cp = {}, which a run keeps from its start",
        parallel.cp, pair_count(config)));
  } else if (parallel.cp > 1 && 2 * Index{parallel.cp} > config.tokens.sequence_length) {
    faults.push_back(fmt::format("cp = {} is more than half of tokens.sequence_length, which is {}",
                                 parallel.cp, config.tokens.sequence_length));
  }
  if (Index{parallel.pp} * stages > config.model.layers) {
    faults.push_back(fmt::format(
        "pp = {}{} is more than the model's {} (num_hidden_layers)", parallel.pp,
        stages > 1 ? fmt::format(" times parallelism.pp_virtual_stages = {}", stages) : "",
        plural(config.model.layers, "layer")));
  }
  if (std::fmod(ranks, replica) != 0 || (dp && *dp != ranks / replica)) {
    faults.push_back(
        fmt::format("tp = {}{}{} and pp = {} need {}{} ranks (mpirun -n), but the job has {}",
                    parallel.tp, parallel.cp > 1 ? fmt::format(", cp = {}", parallel.cp) : "",
                    dp ? fmt::format(", dp = {}", *dp) : "", parallel.pp,
                    dp ? "" : "a multiple of ", replica * dp.value_or(1), ranks));
  }
  return faults;
}

bool check_expert_ranks(const Config& config, int replicas, Findings& findings) {
  const int ep = config.parallelism.ep;
  const Index experts = config.model.experts.count;
  std::vector<std::string> usable;
  for (int ranks = 1; ranks <= std::min<Index>(replicas, std::max<Index>(experts, 1)); ++ranks) {
    if (replicas % ranks != 0) continue;
    if (ranks == ep) return true;
    usable.push_back(std::to_string(ranks));
  }
  findings.problems.push_back(fmt::format(
      "ep = {} (parallelism.expert_parallel_size) {}; use --ep {}", ep,
      experts == 0 ? "needs a model with experts"
      : ep > experts
          ? fmt::format("is more than the model's {} (num_experts)", plural(experts, "expert"))
          : fmt::format("does not divide dp = {}, whose replicas share the experts", replicas),
      join(usable, " or ")));
  return false;
}

/// A rank lists each pass of a step and each set of activations that it keeps, even to plan them.
bool check_rounds(const Config& config, GridShape grid, Findings& findings) {
  constexpr Index kMostEntries = Index{1} << 20;
  const bool keeps_all =
      grid.pp > 1 && config.parallelism.engine == PipelineEngine::all_forward_all_backward;
  const Index most = kMostEntries / (keeps_all ? ceil_div(config.model.layers, grid.pp)
                                               : virtual_stages(config, grid.pp));
  const TokensConfig& tokens = config.tokens;
  const Index rounds =
      Batch{tokens.global_batch_size, tokens.micro_batch_size, grid.dp / config.parallelism.cp}
          .rounds();
  if (rounds <= most) return true;
  findings.problems.push_back(fmt::format(
      "a global batch of {} gives each replica {} micro-batches a step, above the limit of {}; "
      "lower tokens.global_batch_size, which counts samples and not tokens",
      plural(tokens.global_batch_size, "sample"), format_count(rounds), format_count(most)));
  return false;
}

}  // namespace

std::optional<GridShape> choose_grid(const Config& config, int ranks, std::optional<int> dp,
                                     Findings& findings) {
  const ParallelConfig& parallel = config.parallelism;
  if (slice_count(config, 1) > Layout::most_slices(config.model)) {
    findings.problems.push_back(
        fmt::format("parallelism.exact_max_tp = {} is more than {}: lower it",
                    slice_count(config, 1), slice_limit(config.model)));
    return std::nullopt;
  }
  const int pairs = pair_count(config);
  if (parallel.exact && pairs > 1 && 2 * Index{pairs} > config.tokens.sequence_length) {
    findings.problems.push_back(fmt::format(
        "parallelism.exact_max_cp = {} is more than half of tokens.sequence_length, which is {}: "
        "lower it",
        pairs, config.tokens.sequence_length));
    return std::nullopt;
  }
  const std::vector<std::string> faults = grid_faults(config, ranks, dp);
  if (!faults.empty()) {
    findings.problems.push_back(join(faults, "; ") + ". " + usable_grids(config, ranks));
    return std::nullopt;
  }
  const GridShape grid{parallel.tp, ranks / parallel.tp / parallel.pp, parallel.pp};
  if (!check_expert_ranks(config, grid.dp / parallel.cp, findings)) return std::nullopt;
  return check_rounds(config, grid, findings) ? std::optional(grid) : std::nullopt;
}

}  // namespace anygrid
