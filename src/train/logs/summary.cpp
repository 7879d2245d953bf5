#include "anygrid/train/summary.hpp"

#include "anygrid/core/text.hpp"

namespace anygrid {
namespace {

std::string describe_model(const RunPlan& plan) {
  const ModelConfig& model = plan.config().model;
  return fmt::format("{} parameters: {}, hidden {}, {} ({} KV), vocabulary {}{}",
                     format_count(plan.layout().table().element_count()),
                     plural(model.layers, "layer"), model.hidden, plural(model.heads, "head"),
                     model.kv_heads, format_count(model.vocabulary), model.tied ? ", tied" : "");
}

std::string describe_experts(const RunPlan& plan) {
  const ModelConfig& model = plan.config().model;
  const ExpertsConfig& experts = model.experts;
  if (experts.count == 0) return "";
  return fmt::format("{} of width {} in {}, {} a token{}; {} active parameters; balance loss x {}",
                     experts.count, experts.width, plural(model.expert_layers(), "layer"),
                     experts.per_token, experts.shared_width > 0 ? " and a shared one" : "",
                     format_count(plan.layout().table().active_element_count()),
                     experts.balance_coefficient);
}

std::string describe_grid(const RunPlan& plan) {
  const ParallelConfig& parallel = plan.config().parallelism;
  std::vector<std::string> parts = {
      fmt::format("{} on {}", to_string(plan.grid(), plan.layout().factors()),
                  plural(plan.grid().ranks(), "rank")),
      fmt::format("ZeRO-{}", plan.config().optimizer.zero_stage),
      plan.dtype() == DType::f32 ? "float32" : "bfloat16"};
  if (plan.sequence_parallel()) parts.emplace_back("sequence-parallel");
  if (parallel.recompute != Recompute::none)
    parts.emplace_back(parallel.recompute == Recompute::full ? "full recomputation"
                                                             : "selective recomputation");
  if (parallel.exact) parts.push_back("exact mode with " + plural(plan.layout().slices(), "slice"));
  if (parallel.exact && pair_count(plan.config()) > 1)
    parts.back() += fmt::format(" and {} pairs of parts", pair_count(plan.config()));
  if (parallel.exact && parallel.exact_accumulation > 1)
    parts.back() += fmt::format(" and groups of {} micro-batches", parallel.exact_accumulation);
  return join(parts, ", ");
}

std::string describe_pipeline(const RunPlan& plan) {
  std::vector<std::string> layers;
  for (const Index count : layers_per_stage(plan.layout())) layers.push_back(std::to_string(count));
  const bool alternates =
      plan.config().parallelism.engine == PipelineEngine::one_forward_one_backward;
  const int chunks = plan.layout().virtual_stages();
  return fmt::format("{}{}, bubble {:.1f}%, layers per stage {}",
                     alternates ? "1F1B" : "all forward, all backward",
                     chunks > 1 ? fmt::format(", interleaved over {} chunks a stage", chunks) : "",
                     100 * pipeline_bubble(plan), join(layers, " "));
}

std::string describe_batch(const RunPlan& plan) {
  const Batch batch = plan.batch();
  const TokensConfig& tokens = plan.config().tokens;
  return fmt::format("{} of {} tokens a step, in micro-batches of {} ({} a replica); {}",
                     plural(batch.samples, "sample"), format_count(tokens.sequence_length),
                     batch.micro_batch_size, format_count(batch.rounds()),
                     plural(tokens.train_steps, "step"));
}

}  // namespace

std::string describe_memory(const MemoryForecast& memory) {
  std::vector<std::string> parts;
  parts.reserve(memory.kinds.size());
  for (const auto& [kind, bytes] : memory.kinds) parts.push_back(kind + " " + format_bytes(bytes));
  return fmt::format(
      "{} a rank: {}{}", format_bytes(memory.total()), join(parts, ", "),
      memory.host_bytes > 0 ? "; and " + format_bytes(memory.host_bytes) + " on the host" : "");
}

void say_item(Console& console, std::string_view label, std::string_view text) {
  if (!text.empty()) console.say(fmt::format("{:<11} {}", label, text));
}

void summarise(const RunPlan& plan, const MemoryForecast& memory, Console& console) {
  say_item(console, "model", describe_model(plan));
  say_item(console, "experts", describe_experts(plan));
  say_item(console, "grid", describe_grid(plan));
  if (plan.grid().pp > 1) say_item(console, "pipeline", describe_pipeline(plan));
  say_item(console, "batch", describe_batch(plan));
  say_item(console, "memory", describe_memory(memory));
}

}  // namespace anygrid
