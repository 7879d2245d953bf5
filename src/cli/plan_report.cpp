#include "plan_report.hpp"

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/train/summary.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kGridsShown = 8;

/// Members whose values are JSON already.
using JsonMembers = std::vector<std::pair<std::string, std::string>>;

std::string json_object(const JsonMembers& members, std::string_view separator = ", ") {
  std::vector<std::string> parts;
  for (const auto& [name, value] : members) parts.push_back(json_quote(name) + ": " + value);
  return "{" + join(parts, separator) + "}";
}

template <typename Items, typename ToJson>
std::string json_array(const Items& items, const ToJson& to_json) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const auto& item : items) parts.push_back(to_json(item));
  return "[" + join(parts, ", ") + "]";
}

template <typename Number>
std::string json_number(Number value) {
  return fmt::format("{}", value);
}

std::string json_bytes(double bytes) {
  return fmt::format("{:.0f}", bytes);
}

JsonMembers plan_members(const RunPlan& plan, const MemoryForecast& memory) {
  const GridShape grid = plan.grid();
  const Traffic traffic = forecast_traffic(plan);
  JsonMembers kinds;
  for (const auto& [kind, bytes] : memory.kinds) kinds.emplace_back(kind, json_number(bytes));
  return {
      {"grid", json_object({{"tp", json_number(grid.tp)},
                            {"dp", json_number(grid.dp)},
                            {"pp", json_number(grid.pp)},
                            {"zero", json_number(plan.config().optimizer.zero_stage)}})},
      {"device", json_quote(plan.device() == Device::cpu ? "cpu" : "cuda")},
      {"micro_batches", json_number(plan.batch().micro_batches())},
      {"layers_per_stage", json_array(layers_per_stage(plan.layout()), json_number<Index>)},
      {"peak_bytes_per_rank", json_number(memory.total())},
      {"bytes_per_rank", json_object(kinds)},
      {"host_bytes_beside_gpu", json_number(memory.host_bytes)},
      {"bytes_sent_per_step", json_object({{"tp", json_bytes(traffic.tp)},
                                           {"dp", json_bytes(traffic.dp)},
                                           {"pp", json_bytes(traffic.pipeline)}})},
      {"pipeline_bubble", json_number(pipeline_bubble(plan))},
      {"checkpoint_bytes", json_number(checkpoint_file_bytes(plan.layout()))},
  };
}

std::string dataset_json(const DatasetSurvey& dataset) {
  return json_object({{"stage", json_quote(dataset.stage)},
                      {"name", json_quote(dataset.name)},
                      {"weight", json_number(dataset.weight)},
                      {"samples", json_number(dataset.samples)},
                      {"estimated", json_number(dataset.estimated)},
                      {"epochs", json_number(dataset.epochs)}});
}

std::string dataset_text(const DatasetSurvey& dataset) {
  if (dataset.samples == 0) return dataset.name;
  return fmt::format("{}: {}{}, {:.3g} epochs, {:.3g}% of {}", dataset.name,
                     dataset.estimated ? "about " : "", plural(dataset.samples, "sample"),
                     dataset.epochs, 100 * dataset.weight,
                     dataset.stage.empty() ? "the run" : "stage \"" + dataset.stage + "\"");
}

void print_grids(const std::vector<GridOption>& grids, Console& console) {
  console.say("\nGrids that fit, by estimated step time:\n    time      memory  flags");
  for (std::size_t at = 0; at < std::min(grids.size(), kGridsShown); ++at) {
    console.say(fmt::format("  {:5.2f}x  {:>10}  {}",
                            grids[at].relative_time / grids[0].relative_time,
                            format_bytes(grids[at].peak_bytes), grids[at].flags));
  }
  console.say("best: " + grids[0].flags);
}

}  // namespace

void print_plan_text(PlanReport& report, Console& console) {
  if (report.plan) {
    const Traffic traffic = forecast_traffic(*report.plan);
    const auto bytes = [](double count) {
      return format_bytes(static_cast<Index>(std::min(count, 9e18)));
    };
    summarise(*report.plan, report.memory, console);
    say_item(console, "device", report.device);
    say_item(console, "traffic",
             fmt::format("a rank sends up to {} over TP, {} over DP and {} over PP in a step",
                         bytes(traffic.tp), bytes(traffic.dp), bytes(traffic.pipeline)));
    say_item(console, "checkpoint", format_bytes(checkpoint_file_bytes(report.plan->layout())));
  }
  for (const DatasetSurvey& dataset : report.datasets)
    say_item(console, "data", dataset_text(dataset));
  say_item(console, "start", report.start);
  console.report(report.findings);
  if (!report.grids.empty()) print_grids(report.grids, console);
}

void print_plan_json(const PlanReport& report, Console& console) {
  const std::optional<Config>& config = report.config;
  JsonMembers members = {
      {"parameters", config ? json_number(ParameterTable(config->model).element_count()) : "null"},
      {"global_batch_size", config ? json_number(config->tokens.global_batch_size) : "null"}};
  const JsonMembers figures = report.plan ? plan_members(*report.plan, report.memory)
                                          : JsonMembers{{"peak_bytes_per_rank", "null"}};
  members.insert(members.end(), figures.begin(), figures.end());
  members.emplace_back("datasets", json_array(report.datasets, dataset_json));
  members.emplace_back("start", report.start.empty() ? "null" : json_quote(report.start));
  if (!report.grids.empty()) {
    members.emplace_back(
        "grids", json_array(report.grids, [&](const GridOption& grid) {
          return json_object({{"flags", json_quote(grid.flags)},
                              {"peak_bytes_per_rank", json_number(grid.peak_bytes)},
                              {"relative_step_time",
                               json_number(grid.relative_time / report.grids[0].relative_time)}});
        }));
  }
  members.emplace_back("notes", json_array(report.findings.notes, json_quote));
  members.emplace_back("warnings", json_array(report.findings.warnings, json_quote));
  members.emplace_back("problems", json_array(report.findings.problems, json_quote));
  console.say(json_object(members, ",\n "));
}

}  // namespace anygrid
