#include "anygrid/train/run_plan.hpp"

#include "anygrid/core/text.hpp"
#include "backend/attention_forms.hpp"
#include "interop/model_json.hpp"
#include "virtual_stages.hpp"

namespace anygrid {
namespace {

constexpr Index kDefaultExactSlices = 8;

/// Several times the largest step of any published run.
constexpr Index kPlausibleStepTokens = Index{1} << 28;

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
