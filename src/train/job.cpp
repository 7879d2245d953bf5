#include "anygrid/train/job.hpp"

#include <utility>

#include "anygrid/checkpoint/detail/storage.hpp"
#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/core/version.hpp"
#include "anygrid/train/summary.hpp"
#include "checkpoint/after_save.hpp"
#include "data/files/share.hpp"
#include "events.hpp"
#include "logs/logged_steps.hpp"
#include "loop.hpp"
#include "machine.hpp"
#include "start/sources.hpp"
#include "trained_model.hpp"

namespace anygrid {
namespace {

/// The training and validation data, at the position from which a job starts.
struct OpenData {
  OpenData(const Start& start, const Communicator& world, Console& console,
           const TokenizingHooks& hooks)
      : training(open_training_data(start, world, console, hooks)) {
    if (start.config.validation && start.config.tokens.validation_interval > 0)
      validation.emplace(start.config, world, console, start.header.files, hooks);
  }

  TrainingData training;
  std::optional<ValidationData> validation;
};

/// Holds the run's folder, once all ranks are known to share it.
struct RunFolder {
  RunFolder(const JobRequest& request, const Communicator& world, Console& console) {
    const CheckpointConfig& config = request.config.checkpoints;
    Findings findings;
    world.agree([&] {
      if (world.rank() != 0) return;
      refuse_foreign_folder(request.config, request.resume);
      lock.emplace(config.path, findings);
    });
    console.report(findings);
    expect_shared_folder(config.path, world);
    storage = choose_storage(config, world);
  }

  /// Finds out now what would otherwise fail the first save.
  void prove_saving(Start& start, const Layout& layout, const Communicator& world,
                    Console& console) {
    Findings findings;
    drop_oversized_files(start.header, findings);
    storage =
        probe_storage(storage, start.config.checkpoints, layout, start.header, world, findings);
    console.report(findings);
  }

  std::optional<FolderLock> lock;  ///< On rank 0.
  Storage storage;
};

void introduce(const RunPlan& plan, const Machine& machine, const Start& start,
               const OpenData& data, const Storage& storage, const StopWatcher& watcher,
               Console& console) {
  console.say(fmt::format("anygrid {}", kVersion));
  summarise(plan, forecast_memory(plan, machine.device.threads), console);
  Findings findings;
  const auto describe = [&](const char* role, const std::vector<ExampleSummary>& datasets) {
    for (const auto& [description, warnings] : datasets) {
      say_item(console, role, description);
      findings.warnings.insert(findings.warnings.end(), warnings.begin(), warnings.end());
    }
  };
  describe("examples", data.training.examples());
  if (data.validation) describe("validation", data.validation->examples());
  say_item(console, "device", machine.device.explanation);
  say_item(console, "hardware", machine.backend().description());
  say_item(console, "start", start.description);
  say_item(console, "output", plan.config().checkpoints.path);
  say_item(console, "storage", storage.describe());
  say_item(console, "time limit", watcher.describe_time_limit());
  plan.remark(findings);
  for (const std::string& warning : {machine.device.warning, watcher.warning()}) {
    if (!warning.empty()) findings.warnings.push_back(warning);
  }
  console.report(findings);
}

std::optional<double> peak_flops(const RunPlan& plan, const Machine& machine) {
  const std::optional<double> each = machine.backend().peak_flops(plan.dtype());
  if (!each || machine.device.ranks_share_gpu) return std::nullopt;
  return *each * plan.grid().ranks();
}

/// Of a step, a validation or a save, on any rank.
bool is_divergence(std::string_view message) {
  return message.find("not finite") != std::string_view::npos;
}

/// A run under way should not end for want of its command, so it is only warned.
void check_after_save(const Start& start, const Communicator& world, Console& console) {
  on_first_rank(world, [&] {
    const std::string fault = why_unstartable(start.config.checkpoints.after_save);
    if (fault.empty()) return;
    if (!start.from_own_folder) throw InputError("{}", fault);
    console.warn(fault);
  });
}

ExitStatus run_job(const JobRequest& request, const StopWatcher& watcher,
                   const TokenizingHooks& hooks, const Communicator& world, Console& console) {
  Machine machine(request, world);
  RunFolder folder(request, world, console);
  machine.choose_kernels(request.config, console);
  profile::Profiler profiler(request.config, machine, console);

  std::optional<OpenData> data;
  std::optional<TrainedModel> model;
  std::pair<Index, Contents> built_for;
  const StartRequest rules{request.resume, slice_count(request.config, request.grid.tp),
                           machine.fingerprint()};
  Start start = start_job(request.config, rules, world, console, [&](const Start& candidate) {
    // The buffers serve an older checkpoint too, unless that one has another batch or no moments.
    const std::pair needs{candidate.config.tokens.global_batch_size, candidate.contents};
    if (std::exchange(built_for, needs) != needs) model.reset();
    if (!model) expect_room(candidate.config, machine, Work::training);
    check_after_save(candidate, world, console);
    data.emplace(candidate, world, console, hooks);
    // Retention will trust this load, which must then see the disk and not the last job's cache.
    if (candidate.from_own_folder && candidate.config.checkpoints.keep_last > 0)
      drop_cached_pages(candidate.path, world);
    if (!model) model.emplace(candidate.config, machine);
    model->load(candidate, machine, console);
  });
  const RunPlan& plan = model->plan;
  const Config& config = plan.config();
  const Index last_step =
      std::min(config.tokens.train_steps, request.stop_at.value_or(config.tokens.train_steps));
  const bool will_save = start.header.progress.step < last_step ||
                         (config.checkpoints.save_initial_state && !start.from_own_folder);
  if (will_save) folder.prove_saving(start, plan.layout(), world, console);
  if (world.rank() == 0) introduce(plan, machine, start, *data, folder.storage, watcher, console);
  profiler.choose_steps({start.header.progress.step + 1, last_step + 1});

  CheckpointConfig saving = config.checkpoints;
  folder.storage.impose_on(saving);
  Saver saver(saving, plan.layout(), world, machine.backend());
  RunLog log(plan, {start.header.progress.step, last_step}, peak_flops(plan, machine), world,
             console);
  return Loop{config,
              world,
              start,
              last_step,
              model->trainer,
              data->training,
              data->validation,
              saver,
              watcher,
              log,
              profiler,
              console,
              model->load_seconds,
              computed_as(plan, rules.fingerprint)}
      .run();
}

}  // namespace

ExitStatus train(const JobRequest& request, const Communicator& world, Console& console) {
  tell_wrapper(world, "started");
  const StopWatcher watcher(request.config.general, world, request.since_launch);
  Stop stop;
  const TokenizingHooks hooks{[&] { return static_cast<bool>(stop = watcher.check(0, 0)); },
                              [&] { tell_wrapper(world, "tokenized"); }};
  ExitStatus status = ExitStatus::done;
  try {
    status = run_job(request, watcher, hooks, world, console);
  } catch (const TokenizingStopped&) {
    console.say(fmt::format(
        "stopped while tokenizing: {}. The same command goes on from the text that is finished.",
        stop.text));
    status = stop.status();
  } catch (const Error& error) {
    if (is_divergence(error.what())) tell_wrapper(world, "diverged");
    throw;
  }
  if (status == ExitStatus::done) tell_wrapper(world, "done");
  return status;
}

}  // namespace anygrid
