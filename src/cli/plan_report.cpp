#include "plan_report.hpp"

#include <cmath>

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/train/summary.hpp"
#include "core/json.hpp"
#include "core/log.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kGridsShown = 8;

Index rounded(double bytes) {
  return std::llrint(std::min(bytes, 9e18));
}

OrderedJson traffic_json(const Traffic& traffic) {
  return {{"tp", rounded(traffic.tp)},
          {"dp", rounded(traffic.dp)},
          {"pp", rounded(traffic.pipeline)},
          {"cp", rounded(traffic.cp)},
          {"ep", rounded(traffic.ep)}};
}

OrderedJson cost_json(const StepCost& cost) {
  return {{"peak_bytes_per_rank", cost.peak_bytes},
          {"bytes_sent_per_step", traffic_json(cost.traffic)}};
}

OrderedJson plan_json(const RunPlan& plan, const MemoryForecast& memory) {
  const GridShape grid = plan.grid();
  const int zero = plan.config().optimizer.zero_stage;
  OrderedJson kinds = OrderedJson::object();
  for (const auto& [kind, bytes] : memory.kinds) kinds[kind] = bytes;
  return {
      {"grid",
       {{"tp", grid.tp},
        {"dp", plan.replicas()},
        {"pp", grid.pp},
        {"zero", zero},
        {"cp", plan.cp()},
        {"ep", plan.ep()}}},
      {"device", plan.device() == Device::cpu ? "cpu" : "cuda"},
      {"micro_batches", plan.batch().micro_batches()},
      {"layers_per_stage", layers_per_stage(plan.layout())},
      {"peak_bytes_per_rank", memory.total()},
      {"bytes_per_rank", kinds},
      {"host_bytes_beside_gpu", memory.host_bytes},
      {"bytes_sent_per_step", traffic_json(forecast_traffic(plan))},
      {"pipeline_bubble", pipeline_bubble(plan)},
      {"checkpoint_bytes", checkpoint_file_bytes(plan.layout())},
  };
}

OrderedJson budget_json(const RunBudget& budget, const AssumedSpeeds& speeds) {
  return {{"step_seconds", budget.step_seconds},
          {"steps_left", budget.steps_left},
          {"days", budget.seconds() / 86400},
          {"rank_hours", budget.rank_hours},
          {"total_tokens", budget.total_tokens},
          {"disk_bytes", rounded(budget.disk_bytes)},
          {"learning_rate",
           {{"first", budget.first_rate}, {"peak", budget.peak_rate}, {"last", budget.last_rate}}},
          {"assumed",
           {{"ranks_per_node", budget.ranks_per_node},
            {"flops_per_rank", speeds.flops},
            {"bytes_per_second_within_node", speeds.within_node},
            {"bytes_per_second_between_nodes", speeds.between_nodes}}}};
}

void print_budget(const RunBudget& budget, const AssumedSpeeds& speeds, Console& console) {
  say_item(console, "tokens", format_count(budget.total_tokens) + " in the whole run");
  say_item(console, "rate",
           fmt::format("{:.3g} at the first step, {:.3g} at its peak, {:.3g} at the last",
                       budget.first_rate, budget.peak_rate, budget.last_rate));
  say_item(console, "disk",
           fmt::format("{} for {}", format_bytes(rounded(budget.disk_bytes)),
                       plural(budget.checkpoints, "checkpoint")));
  say_item(console, "time",
           fmt::format("about {} a step; for {}, {} ({:.2f} days) and {} rank-hours",
                       format_duration(budget.step_seconds), plural(budget.steps_left, "step"),
                       format_duration(budget.seconds()), budget.seconds() / 86400,
                       format_count(rounded(std::ceil(budget.rank_hours)))));
  say_item(console, "assuming",
           fmt::format("{:g} TFLOP/s a rank, {:g} GB/s within a node of {}, and {:g} GB/s between "
                       "nodes; no time for starting, saving or validation",
                       speeds.flops / 1e12, speeds.within_node / 1e9,
                       plural(budget.ranks_per_node, "rank"), speeds.between_nodes / 1e9));
}

OrderedJson dataset_json(const DatasetSurvey& dataset) {
  return {{"stage", dataset.stage},
          {"name", dataset.name},
          {"weight", dataset.weight},
          {"samples", dataset.samples},
          {"estimated", dataset.estimated},
          {"epochs", dataset.epochs},
          {"steps_per_epoch", dataset.steps_per_epoch}};
}

std::string dataset_text(const DatasetSurvey& dataset) {
  if (dataset.samples == 0) return dataset.name;
  return fmt::format(
      "{}: {}{}, {:.3g} epochs of {} steps, {:.3g}% of {}", dataset.name,
      dataset.estimated ? "about " : "", plural(dataset.samples, "sample"), dataset.epochs,
      dataset.steps_per_epoch < 100 ? fmt::format("{:.3g}", dataset.steps_per_epoch)
                                    : format_count(rounded(dataset.steps_per_epoch)),
      100 * dataset.weight, dataset.stage.empty() ? "the run" : "stage \"" + dataset.stage + "\"");
}

void print_grids(const std::vector<GridOption>& grids, Console& console) {
  say_lines(console, "\nGrids that fit, by estimated step time:\n    time      memory  flags");
  for (std::size_t at = 0; at < std::min(grids.size(), kGridsShown); ++at) {
    console.say(fmt::format("  {:5.2f}x  {:>10}  {}",
                            grids[at].relative_time / grids[0].relative_time,
                            format_bytes(grids[at].peak_bytes), grids[at].flags));
  }
  console.say("best: " + grids[0].flags);
}

void print_exact_cost(const ExactCost& exact, Console& console) {
  const auto print_row = [&](std::string_view title, const StepCost& cost, bool with_ratios) {
    const auto cell = [&](double bytes, double normal) {
      const std::string amount = format_bytes(rounded(bytes));
      return with_ratios && normal > 0 ? fmt::format("{} ({:.2f}x)", amount, bytes / normal)
                                       : amount;
    };
    const Traffic& normal = exact.normal.traffic;
    console.say(fmt::format(
        "  {:<8}  {:<18}  {:<18}  {:<18}  {}", title, cell(cost.traffic.tp, normal.tp),
        cell(cost.traffic.dp, normal.dp), cell(cost.traffic.pipeline, normal.pipeline),
        cell(static_cast<double>(cost.peak_bytes), static_cast<double>(exact.normal.peak_bytes))));
  };
  say_lines(console, fmt::format("\nWhat exact mode costs a rank in a step:\n"
                                 "  {:<8}  {:<18}  {:<18}  {:<18}  {}",
                                 "", "over TP", "over DP", "over PP", "memory"));
  print_row("normal", exact.normal, false);
  print_row("exact", exact.given, true);
  if (exact.settings.empty()) return;
  print_row("cheaper", exact.with_settings, true);
  console.say("cheaper, for a new run: --set " + join(exact.settings, " --set "));
}

}  // namespace

void print_plan_text(PlanReport& report, Console& console) {
  if (report.plan) {
    const Traffic traffic = forecast_traffic(*report.plan);
    const auto bytes = [](double count) { return format_bytes(rounded(count)); };
    summarise(*report.plan, report.memory, console);
    say_item(console, "device", report.device);
    say_item(console, "traffic",
             fmt::format("a rank sends up to {} over TP, {}{}{} over DP and {} over PP in a step",
                         bytes(traffic.tp), traffic.cp > 0 ? bytes(traffic.cp) + " over CP, " : "",
                         traffic.ep > 0 ? bytes(traffic.ep) + " over EP, " : "", bytes(traffic.dp),
                         bytes(traffic.pipeline)));
    say_item(console, "checkpoint", format_bytes(checkpoint_file_bytes(report.plan->layout())));
    print_budget(report.budget, assumed_speeds(*report.plan), console);
  }
  for (const DatasetSurvey& dataset : report.datasets) {
    say_item(console, "data", dataset_text(dataset));
    say_item(console, "examples", dataset.examples);
  }
  say_item(console, "start", report.start);
  console.report(report.findings);
  if (report.exact_cost) print_exact_cost(*report.exact_cost, console);
  if (!report.grids.empty()) print_grids(report.grids, console);
}

void print_plan_json(const PlanReport& report, Console& console) {
  OrderedJson json = {
      {"parameters", nullptr}, {"active_parameters", nullptr}, {"global_batch_size", nullptr}};
  if (report.config) {
    const ParameterTable table(report.config->model);
    json["parameters"] = table.element_count();
    json["active_parameters"] = table.active_element_count();
    json["global_batch_size"] = report.config->tokens.global_batch_size;
  }
  json.update(report.plan ? plan_json(*report.plan, report.memory)
                          : OrderedJson{{"peak_bytes_per_rank", nullptr}});
  if (report.plan) json.update(budget_json(report.budget, assumed_speeds(*report.plan)));
  if (const std::optional<ExactCost>& exact = report.exact_cost) {
    json["normal_mode"] = cost_json(exact->normal);
    json["cheaper_exact_mode"] =
        exact->settings.empty() ? OrderedJson() : cost_json(exact->with_settings);
    if (!exact->settings.empty()) json["cheaper_exact_mode"]["settings"] = exact->settings;
  }
  json["datasets"] = OrderedJson::array();
  for (const DatasetSurvey& dataset : report.datasets)
    json["datasets"].push_back(dataset_json(dataset));
  json["start"] = report.start.empty() ? OrderedJson() : OrderedJson(report.start);
  for (const GridOption& grid : report.grids) {
    json["grids"].push_back(
        {{"flags", grid.flags},
         {"peak_bytes_per_rank", grid.peak_bytes},
         {"relative_step_time", grid.relative_time / report.grids[0].relative_time}});
  }
  json["notes"] = report.findings.notes;
  json["warnings"] = report.findings.warnings;
  json["problems"] = report.findings.problems;
  say_lines(console, json_text(json, 2));
}

}  // namespace anygrid
