#include "history.hpp"

#include <span>
#include <utility>

#include "anygrid/core/error.hpp"
#include "train/logs/rows.hpp"

namespace anygrid {
namespace {

/// A spike is a stretch of steps whose loss is well above its running mean.
class SpikeFinder {
 public:
  void add(CurvePoint loss) {
    constexpr double kLeastRise = 1.15;
    if (std::isnan(mean_)) mean_ = loss.value;
    const LossSpike now{loss.step, loss, loss.value / mean_};
    mean_ += 0.05 * (loss.value - mean_);
    const bool continues = std::exchange(is_rising_, now.rise >= kLeastRise);
    if (!is_rising_) return;
    if (!continues) {
      keep_largest();
      spikes_.push_back(now);
    } else if (now.peak.value > spikes_.back().peak.value) {
      LossSpike& spike = spikes_.back();
      spike = {spike.first_step, now.peak, std::max(now.rise, spike.rise)};
    }
  }

  std::vector<LossSpike> conclude() {
    keep_largest();
    return spikes_;
  }

 private:
  void keep_largest() {
    constexpr std::size_t kMostSpikes = 8;
    if (spikes_.size() > kMostSpikes)
      spikes_.erase(std::ranges::min_element(spikes_, {}, &LossSpike::rise));
  }

  double mean_ = NAN;
  bool is_rising_ = false;
  std::vector<LossSpike> spikes_;
};

void add_validation(const MetricsRow& row, RunHistory& history) {
  const Json& losses = member(row.fields, "val_losses");
  if (row.fields.contains("val_loss") && (!losses.is_object() || losses.size() != 1))
    history.validation["all"].add({row.step, row.number("val_loss")});
  if (!losses.is_object()) return;
  for (const auto& [name, loss] : losses.items()) {
    if (loss.is_number()) history.validation[name].add({row.step, loss.get<double>()});
  }
}

void add_times(const MetricsRow& row, RunHistory& history) {
  std::array seconds{row.number("step_seconds"),       row.number("tp_seconds"),
                     row.number("dp_seconds"),         row.number("pipeline_seconds"),
                     row.number("save_stall_seconds"), row.number("cp_seconds"),
                     row.number("ep_seconds")};
  for (const double wait : {seconds[1], seconds[2], seconds[3], seconds[5], seconds[6]})
    seconds[0] -= wait > 0 ? wait : 0;
  for (std::size_t kind = 0; kind < seconds.size(); ++kind) {
    if (seconds[kind] > 0) history.seconds[kind].add({row.step, seconds[kind]});
  }
}

}  // namespace

RunHistory read_history(const std::string& run) {
  const std::string path = find_metrics(run);
  RunHistory history{.name = run};
  SpikeFinder spikes;
  history.damaged_lines = for_each_row(path, [&](const MetricsRow& row) {
    if (row.begins_job() || history.jobs.empty())
      history.jobs.push_back({row.step, row.text("grid"), row.text("time")});
    history.last.step = row.step;
    history.tokens = row.number("consumed_tokens");
    history.rate.add({row.step, row.number("lr")});
    if (row.is_skipped()) history.skipped.add({row.step, 0});
    add_validation(row, history);
    const CurvePoint loss{row.step, row.number("loss")};
    if (std::isnan(loss.value)) return;
    history.last = loss;
    history.loss.add(loss);
    spikes.add(loss);
    history.gradient_norm.add({row.step, row.number("grad_norm")});
    history.speed.add({row.step, row.number("tokens_per_second")});
    if (row.fields.contains("balance_loss")) {
      history.balance_loss.add({row.step, row.number("balance_loss")});
      history.busiest_expert_share.add({row.step, row.number("busiest_expert_share")});
    }
    add_times(row, history);
  });
  if (history.jobs.empty()) {
    throw InputError(
        "{} has no row of a step; name a run that has taken one, and keep its log as "
        "UTF-8 text with one JSON object a line",
        path);
  }
  history.spikes = spikes.conclude();
  return history;
}

}  // namespace anygrid
