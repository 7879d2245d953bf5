#include "logged_steps.hpp"

#include <cmath>
#include <map>

#include "anygrid/core/version.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

std::string order_of_sums(const RunPlan& plan) {
  const ParallelConfig& parallel = plan.config().parallelism;
  if (parallel.exact) {
    const int pairs = pair_count(plan.config());
    return fmt::format("exact, slices {}, groups of {}{}", plan.layout().slices(),
                       parallel.exact_accumulation,
                       pairs > 1 ? fmt::format(", pairs {}", pairs) : "");
  }
  return fmt::format("{}, ZeRO-{}, chunks {}{}{}", to_string(plan.grid(), plan.layout().factors()),
                     plan.zero_stage(), plan.layout().chunks(),
                     plan.sequence_parallel() ? ", sequence-parallel" : "",
                     parallel.tp_overlap && plan.grid().tp > 1 ? ", TP overlap" : "");
}

}  // namespace

std::string computed_as(const RunPlan& plan, const std::string& fingerprint) {
  return fmt::format("arithmetic {}; {}; {}; micro-batches of {}; {}", kArithmeticVersion,
                     fingerprint, plan.dtype() == DType::f32 ? "float32" : "bfloat16",
                     plan.batch().micro_batch_size, order_of_sums(plan));
}

std::vector<LoggedStep> read_logged_steps(const std::string& path, Range steps) {
  std::map<Index, LoggedStep> found;
  std::string job;
  Index last = 0;
  for_each_row(path, [&](const MetricsRow& row) {
    if (row.begins_job()) job = row.text("computed_as");
    const LoggedStep logged{row.number("loss"), row.number("grad_norm"), row.number("lr"),
                            row.is_skipped(), job};
    if (!logged.skipped && std::isnan(logged.loss + logged.gradient_norm + logged.rate)) return;
    last = row.step;
    if (steps.contains(last)) found[last] = logged;
  });
  std::vector<LoggedStep> logged;
  for (Index step = steps.begin; step < steps.end; ++step) {
    const auto row = found.find(step);
    if (row == found.end()) {
      throw InputError(
          "{} has no whole row for step {}, so there is nothing to compare it with; its last row "
          "is number {}. Choose a --step that the run has logged",
          path, step, last);
    }
    logged.push_back(std::move(row->second));
  }
  return logged;
}

}  // namespace anygrid
