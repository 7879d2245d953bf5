#include "run_status.hpp"

#include <filesystem>

#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/data/files.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

constexpr Index kTailBytes = 1 << 18;
constexpr std::size_t kStepsForSpeed = 50;

/// Fills in what the last rows say, and returns the mean time of a step.
double read_tail(const std::string& log, RunStatus& status) {
  std::vector<std::pair<double, double>> timed;  // Seconds and tokens.
  const auto visit = [&](const MetricsRow& row) {
    if (row.begins_job()) timed.clear();
    status.step = row.step;
    status.time = row.text("time");
    if (const double steps = row.number("train_steps"); steps >= 0 && steps <= 0x1p53)
      status.train_steps = static_cast<Index>(steps);
    if (std::isnan(row.number("loss"))) return;
    status.loss = row.number("loss");
    const double seconds = row.number("step_seconds");
    timed.emplace_back(seconds, seconds * row.number("tokens_per_second"));
  };
  const Index bytes = File(log).size();
  for_each_row(log, visit, {bytes - kTailBytes, bytes});
  double seconds = 0;
  double tokens = 0;
  const std::size_t count = std::min(timed.size(), kStepsForSpeed);
  for (const auto& [its_seconds, its_tokens] : std::span(timed).last(count)) {
    seconds += its_seconds;
    tokens += its_tokens;
  }
  status.tokens_per_second = tokens / seconds;
  return seconds / static_cast<double>(count);
}

/// Some file systems keep each node's locks to itself. A job elsewhere then shows by its fresh log.
bool is_running(const LockHolder& holder, const std::string& log, double step_seconds) {
  if (holder.is_alive) return true;
  if (holder.name.empty() ||
      (holder.name + ",").find(" on " + host_name() + ",") != std::string::npos)
    return false;
  std::error_code error;
  const auto written = std::filesystem::last_write_time(log, error);
  if (error) return false;
  const std::chrono::duration<double> age = std::chrono::file_clock::now() - written;
  return age.count() < 60 + 3 * step_seconds;
}

}  // namespace

RunStatus read_run_status(const std::string& folder) {
  const std::string log = metrics_path(folder);
  const std::optional<LockHolder> holder = find_lock_holder(folder);
  const std::vector<ListedCheckpoint> saved = list_checkpoints(folder);
  const bool has_log = path_kind(log) == PathKind::file;
  if (!holder && saved.empty() && !has_log) {
    throw InputError("{} holds no run; name the folder that the config gives as checkpoints_path",
                     folder);
  }
  RunStatus status;
  const double step_seconds = has_log ? read_tail(log, status) : NAN;
  if (!saved.empty()) {
    status.checkpoint = saved.front();
    status.step = std::max(status.step, saved.front().step);
    if (!status.train_steps) {
      const CheckpointReader reader(saved.front().path);
      status.train_steps = parse_saved_config(reader.header().config).tokens.train_steps;
    }
  }
  const Index saved_step = saved.empty() ? 0 : saved.front().step;
  Index next = saved_step;  // A job that has stopped goes on from there.
  if (holder && is_running(*holder, log, step_seconds)) {
    status.state = "running";
    status.job = holder->name;
    next = status.step;
  } else {
    status.state = status.train_steps && saved_step >= *status.train_steps ? "finished" : "stopped";
  }
  if (status.train_steps) {
    const Index left = *status.train_steps - next;
    status.seconds_left = left > 0 ? static_cast<double>(left) * step_seconds : 0;
  }
  return status;
}

std::vector<double> sample_losses(const std::string& folder, Index count) {
  const std::string log = metrics_path(folder);
  if (path_kind(log) != PathKind::file) return {};
  const Partition places{File(log).size(), count};
  std::vector<double> losses;
  for (Index place = 0; place < count; ++place) {
    double sum = 0;
    int rows = 0;
    const auto visit = [&](const MetricsRow& row) {
      if (std::isnan(row.number("loss"))) return;
      sum += row.number("loss");
      ++rows;
    };
    const Range bytes = places[place];
    for_each_row(log, visit, intersect(bytes, {bytes.end - kTailBytes / 16, bytes.end}));
    if (rows > 0) losses.push_back(sum / rows);
  }
  return losses;
}

}  // namespace anygrid
