#include "run_log.hpp"

#include <fmt/chrono.h>

#include <cmath>
#include <ctime>

#include "anygrid/core/text.hpp"
#include "anygrid/train/forecast.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return parts;
}

}  // namespace

RunLog::RunLog(const RunPlan& plan, Range steps, std::optional<double> peak_flops,
               const Communicator& world, Console& console)
    : plan_(plan), steps_(steps), peak_flops_(peak_flops), world_(world), console_(console) {
  world.agree([&] {
    if (world.rank() != 0) return;
    const std::string& folder = plan.config().checkpoints.path;
    metrics_.emplace(metrics_path(folder), steps.begin);
    earlier_save_seconds_ = metrics_->earlier_save_seconds();
    earlier_skips_ = metrics_->earlier_skips();
    if (!steps.empty()) events_.emplace(folder + "/tensorboard", steps.begin + 1);
  });
  world.broadcast(std::span(&earlier_save_seconds_, 1));
  world.broadcast(std::span(&earlier_skips_, 1));
}

void RunLog::record(StepRecord record) {
  if (record.step == steps_.begin + 1)
    record.grid = fmt::format("{}, ZeRO-{}", to_string(plan_.grid(), plan_.layout().factors()),
                              plan_.zero_stage());
  world_.agree([&] {
    if (!metrics_) return;
    write_events(record);
    metrics_->append(record);
    show(record);
  });
}

void RunLog::sync() {
  world_.agree([&] {
    if (metrics_) metrics_->sync();
  });
}

void RunLog::record_save_stall(double seconds) {
  saving_seconds_ += seconds;
  world_.agree([&] {
    if (metrics_) metrics_->add_save_stall(seconds);
  });
}

void RunLog::announce(const std::optional<SaveReport>& report) {
  if (!report) return;
  console_.say(fmt::format("saved {} ({} in {}), digest {}", report->path,
                           format_bytes(report->bytes), format_duration(report->seconds),
                           format_digest(report->digest)));
  for (const std::string& warning : report->warnings) console_.warn(warning);
  try {
    if (metrics_) metrics_->add_save_time(report->seconds);
  } catch (
      const Error& error) {  // The checkpoint is safe, and only the next job's estimate suffers.
    console_.warn(error.what());
  }
}

/// The tags are nanotron's.
void RunLog::write_events(const StepRecord& record) {
  const auto add = [&](std::string_view tag, double value) {
    events_->add(record.step, tag, value);
  };
  add("lr", record.result.rate);
  add("consumed_tokens", static_cast<double>(record.consumed_tokens));
  if (!plan_.config().tokens.skips(record.step)) {
    add("lm_loss", record.result.loss);
    add("grad_norm", record.result.gradient_norm);
    add("tokens_per_sec", record.tokens_per_second());
    add("elapsed_time_per_iteration_ms", 1000 * record.result.times.total);
  }
  for (const LayerNorms& layer : record.result.layers) {
    add("layer_grad_norms/" + layer.name, layer.gradient);
    add("layer_weight_norms/" + layer.name, layer.weights);
  }
  if (record.validation_loss) add("val_loss", *record.validation_loss);
  if (record.result.z_loss) add("z_loss", *record.result.z_loss);
  if (const std::optional<ExpertLoad>& experts = record.result.experts) {
    add("balance_loss", experts->balance_loss);
    add("busiest_expert_share", experts->busiest_share);
  }
  for (const auto& [name, loss] : record.validation_losses) add("val_losses/" + name, loss);
  events_->flush();
}

void RunLog::show(const StepRecord& record) {
  // Under a progress bar, twenty lines are enough to leave the curve on the screen.
  const Index every = plan_.config().general.log_interval;
  const Index interval =
      console_.is_terminal() ? round_up(ceil_div(steps_.size(), 20), every) : every;
  const bool is_edge = record.step == steps_.begin + 1 || record.step == steps_.end;
  const bool is_listed = plan_.config().tokens.skips(record.step);
  const bool is_spike = record.result.skipped && !is_listed;
  const double done =
      static_cast<double>(record.step - steps_.begin) / static_cast<double>(steps_.size());
  const std::string left = format_duration(since_start_.seconds() * (1 - done) / done);
  if (record.step % interval == 0 || is_edge || is_spike || record.validation_loss) {
    console_.say(fmt::format("{}  at {:%F %T}{}", describe(record), local_time(),
                             console_.is_terminal() ? "" : ", " + left + " left"));
    saving_seconds_ = 0;
  }
  if (record.validation_losses.size() > 1) {
    for (const auto& [name, loss] : record.validation_losses)
      console_.say(fmt::format("  {:.4f} on {}", loss, name));
  }
  if (is_listed) return;
  console_.show_progress(done, fmt::format("{}/{}  {} left  loss {:.4f}  {} tokens/s", record.step,
                                           steps_.end, left, record.result.loss,
                                           format_count(std::llround(record.tokens_per_second()))));
}

std::string RunLog::describe(const StepRecord& record) const {
  const StepResult& result = record.result;
  const StepTimes& times = result.times;
  std::string line = fmt::format("step {}/{}", record.step, plan_.config().tokens.train_steps);
  if (result.skipped) line += "  skipped";
  if (plan_.config().tokens.skips(record.step))
    return record.validation_loss
               ? fmt::format("{}  val_loss {:.4f}", line, *record.validation_loss)
               : line;
  line += fmt::format("  loss {:.4f}", result.loss);
  if (result.z_loss) line += fmt::format("  z_loss {:.2e}", *result.z_loss);
  if (result.experts) line += fmt::format("  balance_loss {:.3f}", result.experts->balance_loss);
  if (record.validation_loss) line += fmt::format("  val_loss {:.4f}", *record.validation_loss);
  line += fmt::format("  grad_norm {:.3f}  lr {:.2e}  {} tokens/s", result.gradient_norm,
                      result.rate, format_count(std::llround(record.tokens_per_second())));
  const double flops = record.tokens_per_second() * model_flops_per_token(plan_.config());
  line += flops < 1e12 ? fmt::format("  {:.1f} GFLOP/s", flops / 1e9)
                       : fmt::format("  {:.1f} TFLOP/s", flops / 1e12);
  if (peak_flops_) line += fmt::format("  MFU {:.1f}%", 100 * flops / *peak_flops_);
  return line +
         fmt::format(
             "  ms: compute {:.0f}, TP {:.0f}, {}{}DP {:.0f}, pipeline {:.0f}, saving {:.0f}",
             1e3 * times.compute(), 1e3 * times.tp,
             plan_.cp() > 1 ? fmt::format("CP {:.0f}, ", 1e3 * times.cp) : "",
             plan_.ep() > 1 ? fmt::format("EP {:.0f}, ", 1e3 * times.ep) : "", 1e3 * times.dp,
             1e3 * times.pipeline, 1e3 * saving_seconds_);
}

}  // namespace anygrid
