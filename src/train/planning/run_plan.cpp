#include "anygrid/train/run_plan.hpp"

#include <cmath>

#include "anygrid/core/text.hpp"
#include "backend/attention_forms.hpp"
#include "interop/model_json.hpp"

namespace anygrid {
namespace {

constexpr Index kDefaultExactSlices = 8;

/// Several times the largest step of any published run.
constexpr Index kPlausibleStepTokens = Index{1} << 28;

int virtual_stages(const Config& config, int pp) {
  return pp == 1 ? 1 : config.parallelism.virtual_stages;
}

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

int slice_count(const Config& config, int tp) {
  if (!config.parallelism.exact) return tp;
  return config.parallelism.exact_max_tp.value_or(
      static_cast<int>(std::min(Layout::most_slices(config.model), kDefaultExactSlices)));
}

int pair_count(const Config& config) {
  const ParallelConfig& parallel = config.parallelism;
  return parallel.exact ? parallel.exact_max_cp.value_or(parallel.cp) : parallel.cp;
}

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

RunPlan::RunPlan(Config config, GridShape grid, Device device)
    : RunPlan(std::move(config), grid, device, nullptr) {}

RunPlan::RunPlan(Config config, GridShape grid, Device device,
                 std::shared_ptr<const ParameterTable> table)
    : config_(std::move(config)),
      layout_(config_.model, grid, dp_factors(config_), slice_count(config_, grid.tp),
              virtual_stages(config_, grid.pp), std::move(table)),
      device_(device) {}

bool RunPlan::sequence_parallel() const {
  return config_.parallelism.sequence_parallel && grid().tp > 1;
}

Zigzag RunPlan::zigzag(GridPoint point) const {
  return {config_.tokens.sequence_length, pair_count(config_), cp(), point.dp % cp()};
}

Batch RunPlan::batch() const {
  const TokensConfig& tokens = config_.tokens;
  const Batch singly{tokens.global_batch_size,
                     std::min(tokens.micro_batch_size, tokens.global_batch_size), replicas()};
  if (!config_.parallelism.exact || zero_stage() >= 2 || cp() > 1 || ep() > 1) return singly;
  // Exact mode's groups stay whole, unless that would take more rounds.
  Batch in_groups = singly;
  in_groups.run = config_.parallelism.exact_accumulation;
  return in_groups.rounds() == singly.rounds() ? in_groups : singly;
}

Schedule RunPlan::schedule(int stage) const {
  return {
      {config_.parallelism.engine, grid().pp, layout_.virtual_stages()}, stage, batch().rounds()};
}

ModelSetup RunPlan::model_setup(GridPoint point) const {
  return {.layout = layout_,
          .point = point,
          .device = device_,
          .dtype = dtype(),
          .length = config_.tokens.sequence_length,
          .tokens = batch().micro_batch_size * zigzag(point).most_tokens(),
          .exact = config_.parallelism.exact,
          .sequence_parallel = sequence_parallel(),
          .recompute = config_.parallelism.recompute,
          .z_loss = static_cast<float>(config_.loss.z_loss),
          .document_masking = config_.attends_within_documents(),
          .deterministic = config_.general.deterministic,
          .tp_overlap = config_.parallelism.tp_overlap,
          .zigzag = zigzag(point)};
}

OptimizerSetup RunPlan::optimizer_setup(GridPoint point) const {
  const ParallelConfig& parallel = config_.parallelism;
  return {.layout = layout_,
          .point = point,
          .dtype = dtype(),
          .zero_stage = zero_stage(),
          .exact = parallel.exact,
          .group_size = parallel.exact ? parallel.exact_accumulation : 1,
          .batch = batch(),
          .zigzag = zigzag(point)};
}

void RunPlan::remark(Findings& findings) const {
  const ParallelConfig& parallel = config_.parallelism;
  if (dtype() != config_.dtype)
    findings.notes.emplace_back(
        "model.dtype: bfloat16 applies on a GPU; the CPU computes in float32");
  if (parallel.exact && zero_stage() < 2 && cp() == 1 && ep() == 1 &&
      batch().run < parallel.exact_accumulation && batch().rounds() > 1) {
    findings.notes.push_back(fmt::format(
        "the groups of {} micro-batches (parallelism.exact_accumulation) do not divide among {} "
        "replicas, so every micro-batch's gradient is sent; the bits are the same",
        parallel.exact_accumulation, grid().dp));
  }
  if (layout_.virtual_stages() != parallel.virtual_stages)
    findings.notes.emplace_back("parallelism.pp_virtual_stages has no effect with pp = 1");
  if (layout_.slices() % grid().tp != 0) {
    findings.notes.push_back(
        fmt::format("tp = {} does not divide exact mode's {} slices, so some ranks wait for others",
                    grid().tp, layout_.slices()));
  }
  if (pair_count(config_) % cp() != 0) {
    findings.notes.push_back(fmt::format(
        "cp = {} does not divide parallelism.exact_max_cp = {}, so some ranks wait for others",
        cp(), pair_count(config_)));
  }
  if (Findings refusal; !refusal.attempt([&] { interop::exportable(config_.model, true); }))
    findings.notes.push_back("`anygrid export` will not work, as " + refusal.problems.front());
  if (config_.model.experts.count % ep() != 0) {
    findings.notes.push_back(
        fmt::format("ep = {} does not divide the {} experts, so some ranks wait for others", ep(),
                    config_.model.experts.count));
  }
  if (device_ == Device::cuda) {
    const std::string fall_back = cuda::foresee_fall_back(model_setup({}).step_shape());
    if (!fall_back.empty()) findings.warnings.push_back(fall_back);
  } else if (!config_.general.deterministic) {
    findings.notes.emplace_back("general.deterministic: false has no effect on the CPU");
  }
  const Index step_tokens = batch().samples * config_.tokens.sequence_length;
  if (step_tokens > kPlausibleStepTokens) {
    findings.warnings.push_back(fmt::format(
        "one step takes {}; note that tokens.global_batch_size counts samples and not tokens",
        plural(step_tokens, "token")));
  }
  const Index micro_batches = batch().micro_batches();
  if (micro_batches < replicas()) {
    findings.warnings.push_back(fmt::format(
        "{} of the {} replicas are idle, as a step has only {} micro-batch{}: raise --tp, --cp or "
        "--pp, "
        "use fewer ranks{}",
        replicas() - micro_batches, replicas(), micro_batches, micro_batches == 1 ? "" : "es",
        parallel.exact || batch().micro_batch_size == 1 ? ""
                                                        : ", or lower tokens.micro_batch_size"));
  }
}

}  // namespace anygrid
