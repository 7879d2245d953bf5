#include "audit.hpp"

#include <cmath>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "train/logs/rows.hpp"

namespace anygrid {
namespace {

// Relative, for steps that were rounded in another order.
constexpr double kFloat32Tolerance = 1e-3;
constexpr double kBfloat16Tolerance = 3e-2;

/// Another build may differ in a rate's last digit.
constexpr double kRateTolerance = 1e-12;

/// The log has null for whatever is not finite.
double distance(double replayed, double logged) {
  if (!std::isfinite(replayed) || !std::isfinite(logged))
    return std::isfinite(replayed) == std::isfinite(logged) ? 0 : 1;
  const double larger = std::max(std::abs(replayed), std::abs(logged));
  return replayed == logged ? 0 : std::abs(replayed - logged) / larger;
}

std::string name_steps(Range steps) {
  return steps.size() == 1 ? fmt::format("step {}", steps.begin)
                           : fmt::format("steps {} to {}", steps.begin, steps.end - 1);
}

}  // namespace

Audit::Audit(const std::string& folder, Range steps, Findings& findings)
    : folder_(folder), steps_(steps), logged_(read_logged_steps(metrics_path(folder), steps)) {
  for (const auto& [step, path] : list_checkpoints(folder)) {
    if (!steps.contains(step)) continue;
    try {
      digests_[step] = CheckpointReader(path).header().digest;
    } catch (const Error& error) {
      findings.warnings.push_back(fmt::format("{}; its digest is not compared", error.what()));
    }
  }
}

void Audit::expect(const RunPlan& plan, const std::string& fingerprint) {
  own_way_ = computed_as(plan, fingerprint);
  const bool repeats = plan.device() == Device::cpu || plan.config().general.deterministic;
  const auto differs = [&](const LoggedStep& row) {
    return !repeats || row.computed_as != own_way_;
  };
  bitwise_end_ = steps_.begin + (std::ranges::find_if(logged_, differs) - logged_.begin());
  const auto was_bfloat16 = [&](const LoggedStep& row) {
    return row.computed_as.empty() ? plan.config().dtype == DType::bf16
                                   : row.computed_as.find("bfloat16") != std::string::npos;
  };
  const bool is_coarse = plan.dtype() == DType::bf16 || std::ranges::any_of(logged_, was_bfloat16);
  tolerance_ = is_coarse ? kBfloat16Tolerance : kFloat32Tolerance;
}

std::string Audit::describe() const {
  if (bitwise_end_ == steps_.end) return "bit for bit";
  const std::string& theirs = logged_[bitwise_end_ - steps_.begin].computed_as;
  const std::string reason =
      theirs.empty() ? "the log does not say how the run computed"
      : theirs == own_way_
          ? "general.deterministic is false"
          : fmt::format("the run computed as \"{}\" and this job computes as \"{}\"", theirs,
                        own_way_);
  const Range bitwise{steps_.begin, bitwise_end_};
  return fmt::format("{}within a relative tolerance of {} and without digests, as {}",
                     bitwise.empty() ? "" : name_steps(bitwise) + " bit for bit, and then ",
                     tolerance_, reason);
}

std::string Audit::check(Index step, const StepResult& result) const {
  const LoggedStep& logged = logged_[step - steps_.begin];
  if (distance(result.rate, logged.rate) > kRateTolerance) {
    throw RunError(
        "step {} does not replay: its learning rate was {}, but this config gives {}. Replay with "
        "the config and the overrides that the run had",
        step, logged.rate, result.rate);
  }
  if (result.skipped != logged.skipped) {
    fail(step, fmt::format("{} skipped it, and tokens.skip_steps or optimizer.skip_above_grad_norm "
                           "decides that",
                           logged.skipped ? "only the run" : "only the replay"));
  }
  const double gap = std::max(distance(result.loss, logged.loss),
                              distance(result.gradient_norm, logged.gradient_norm));
  if (gap > (is_bitwise(step) ? 0 : tolerance_)) {
    fail(step, fmt::format("it was logged with loss {} and grad_norm {}, but gives {} and {}",
                           logged.loss, logged.gradient_norm, result.loss, result.gradient_norm));
  }
  return fmt::format("{}/{}  loss {:.4f}  grad_norm {:.3f}  {}{}", step, steps_.end - 1,
                     result.loss, result.gradient_norm, result.skipped ? "skipped, " : "",
                     is_bitwise(step) ? "same bits" : fmt::format("differs by {:.1e}", gap));
}

std::string Audit::check_digest(Index step, std::uint64_t digest) const {
  const std::string path = checkpoint_path(folder_, step);
  if (digest != digests_.at(step)) {
    fail(step, fmt::format("{} has the digest {}, but the replayed state has {}", path,
                           format_digest(digests_.at(step)), format_digest(digest)));
  }
  return fmt::format("{} has the same digest, {}", path, format_digest(digest));
}

std::string Audit::verdict() const {
  return fmt::format(
      "{} replayed {}", name_steps(steps_),
      bitwise_end_ == steps_.end ? "bit for bit" : fmt::format("within {}", tolerance_));
}

void Audit::fail(Index step, const std::string& finding) const {
  throw RunError(
      "step {} does not replay: {}. {}", step, finding,
      is_bitwise(step)
          ? "Unless the config or the data has changed, the hardware of the run or of this job is "
            "at fault; a second replay on other nodes tells which"
          : "Rounding alone can grow beyond the tolerance, above all in a spike; a replay that "
            "computes as the run did is exact");
}

}  // namespace anygrid
