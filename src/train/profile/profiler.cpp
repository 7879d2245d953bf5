#include "profiler.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "anygrid/core/text.hpp"
#include "table.hpp"
#include "timed.hpp"
#include "trace.hpp"

namespace anygrid::profile {
namespace {

Range steps_asked_for(const ProfilerConfig& config, Range job) {
  if (config.first_step > 0) return {config.first_step, config.last_step + 1};
  return Range{0, config.active_steps}.shifted(job.begin + config.skipped_steps);
}

std::string name_steps(Range steps) {
  if (steps.empty()) return "no step";
  if (steps.size() == 1) return fmt::format("step {}", steps.begin);
  return fmt::format("steps {}-{}", steps.begin, steps.end - 1);
}

}  // namespace

Profiler::Profiler(const Config& config, Machine& machine, Console& console)
    : config_(config.profiler),
      folder_(config.checkpoints.path),
      grid_(machine.grid),
      console_(console) {
  if (!config_.enabled) return;
  // Before the model takes its memory, and while no save runs in the background.
  peaks_ = find_peaks(machine.device, config.dtype, grid_.world());
  recorder_ = grid_.world().agree([&] {
    return std::make_shared<Recorder>(
        machine.backend(), allowance_at(grid_.shape(), grid_.point(), grid_.cp().size()));
  });
  machine.device.backend = timed(std::move(machine.device.backend), recorder_);
  machine.grid.wrap_groups([&](std::unique_ptr<Collectives> group, Grid::Axis axis) {
    constexpr std::array kKinds = {Kind::tp, Kind::dp, Kind::pipeline, Kind::cp, Kind::ep};
    return timed(std::move(group), kKinds[static_cast<std::size_t>(axis)], recorder_);
  });
}

void Profiler::choose_steps(Range job) {
  if (!recorder_) return;
  const Range asked = steps_asked_for(config_, job);
  job_ = job;
  wanted_ = intersect(asked, job);
  Findings findings;
  if (wanted_.empty()) {
    findings.warnings.push_back(
        fmt::format("there will be no profile of {}, since this job takes {}; choose other steps "
                    "with --profile",
                    name_steps(asked), name_steps(job)));
  } else if (wanted_ != asked) {
    findings.notes.push_back(fmt::format("the profile will cover only {}, since this job takes {}",
                                         name_steps(wanted_), name_steps(job)));
  } else {
    findings.notes.push_back(fmt::format("the profile will cover {}", name_steps(wanted_)));
  }
  if (!wanted_.empty() && !config_.folder.empty() && grid_.world().rank() == 0)
    make_folder(findings);
  console_.report(findings);
}

/// A config from elsewhere often names a folder that this machine does not have.
void Profiler::make_folder(Findings& findings) {
  std::error_code error;
  std::filesystem::create_directories(config_.folder, error);
  if (!error && access(config_.folder.c_str(), W_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error) {
    findings.warnings.push_back(
        fmt::format("profiler.profiler_export_path: cannot use {} ({}), so the trace goes to {}",
                    config_.folder, error.message(), folder_));
  } else {
    folder_ = config_.folder;
  }
}

void Profiler::begin_step(Index step) {
  if (!wanted_.contains(step)) return;
  if (step == wanted_.begin) {
    began_ = compare_clocks(recorder_->clock(), grid_.world());
    recorded_ = {step, step};
  }
  recorder_->begin_step(step);
}

void Profiler::end_step() {
  if (!recorder_ || !recorder_->is_on()) return;
  recorder_->end_step();
  ++recorded_.end;
  if (recorded_ == wanted_ && wanted_.end < job_.end) report();
}

void Profiler::cancel_step() {
  if (recorder_ && recorder_->is_on()) recorder_->cancel_step();
}

void Profiler::report() {
  const Range steps = std::exchange(recorded_, {});
  if (steps.empty()) return;
  const Communicator& world = grid_.world();
  const ClockMap to_shared{began_, compare_clocks(recorder_->clock(), world)};
  const JobTotals totals = sum_over_ranks(recorder_->totals(), grid_);
  for (const std::string& line : format_table(totals, steps, grid_.shape(), peaks_))
    console_.say(line);

  const Index left_out = world.reduced(recorder_->intervals_left_out(), Reduce::sum);
  const std::string path =
      fmt::format("{}/profile-{}-{}.json", folder_, steps.begin, steps.end - 1);
  const std::string failure = write_trace(path, *recorder_, to_shared, grid_);
  world.barrier();  // Or the next step's time would include the wait for rank 0.
  if (!failure.empty()) {
    console_.say("trace: not written");
    console_.warn("the profile has no trace: " + failure);
    return;
  }
  if (left_out > 0) {
    console_.say(fmt::format(
        "  to stay small, the trace leaves out {} spans that the table counts: each rank's latest, "
        "and on a large grid the operations of all but the first replicas",
        format_count(left_out)));
  }
  console_.say("trace: " + path);
}

}  // namespace anygrid::profile
