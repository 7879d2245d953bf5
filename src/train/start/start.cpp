#include "anygrid/train/start.hpp"

#include <optional>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/data/files.hpp"
#include "anygrid/interop/foreign_model.hpp"
#include "anygrid/train/run_plan.hpp"
#include "checkpoint/retention.hpp"
#include "core/log.hpp"
#include "interop/location.hpp"
#include "interop/nanotron_run.hpp"
#include "interop/takeover.hpp"
#include "sources.hpp"
#include "tokenizer_rules.hpp"

namespace anygrid {
namespace {

/// Walks the checkpoints that a job may start from, newest first.
class StartSearch {
 public:
  StartSearch(const Config& config, const StartRequest& request)
      : config_(config), request_(request), folder_(config.checkpoints.path) {
    refuse_foreign_folder(config, request.resume);
    candidates_ = list_checkpoints(folder_);
    std::erase_if(candidates_, [&](const ListedCheckpoint& candidate) {
      return candidate.step > request.latest_step.value_or(candidate.step);
    });
    own_ = !candidates_.empty();
    for (const StartSource& source : sources_of(config, request.resume)) {
      if (!is_same_path(source.path, folder_)) {
        source_ = source;
        break;
      }
      // An empty folder cannot be resumed, so the next source has its turn.
      if (own_) break;
    }
    if (own_) return;
    if (!request.latest_step) expect_no_earlier_run();
    if (source_) list_source();
  }

  /// The start from the newest checkpoint that is not known to be damaged.
  Start next(Findings& findings) {
    Start start{.description = "fresh weights", .config = config_};
    if (foreign_) start = foreign_start(config_, request_, *source_, findings);
    if (!candidates_.empty()) start = next_checkpoint(findings);
    start.header.config += to_yaml(start.config);
    carry_tokenizer(start, findings);
    start.header.fingerprint = request_.fingerprint;
    if (config_.parallelism.exact) {
      start.header.exact_accumulation = config_.parallelism.exact_accumulation;
      start.header.exact_max_cp = pair_count(config_);
    }
    if (source_) {
      for (const std::string& spelling : spellings_of(source_->path)) {
        if (std::ranges::count(start.header.sources, spelling) == 0)
          start.header.sources.push_back(spelling);
      }
    }
    if (!own_ && !request_.latest_step && has_latest()) {
      findings.warnings.push_back(
          fmt::format("{} has a latest.txt but no checkpoint, so the job starts from {}", folder_,
                      start.description));
    }
    return start;
  }

  /// Passes over the checkpoint that next() gave, if another may stand in for it.
  void reject(const DamageError& damage) {
    const std::string& path = candidates_.at(damage_.size()).path;
    damage_.emplace_back(damage.what());
    if (source_ && is_same_path(source_->path, path)) {
      throw RunError("{}; {} names this file, so no other is tried; name a sound one",
                     damage.what(), source_->key);
    }
    if (damage_.size() < candidates_.size()) return;
    throw RunError(
        "no checkpoint in {} is sound; restore one, or start again in a new checkpoints_path:"
        "{}{}",
        own_ ? folder_ : source_->path, kListItem, join(damage_, kListItem));
  }

  /// Once a checkpoint has loaded. Only a job that holds the folder may change it.
  void conclude(bool holds_folder, Findings& findings) const {
    const bool may_change = own_ && holds_folder;
    for (std::size_t i = 0; i < damage_.size(); ++i) {
      findings.warnings.push_back(damage_[i] +
                                  (may_change ? "; it is now " + set_aside(candidates_[i].path)
                                              : "; an older checkpoint is used"));
    }
    if (!may_change) return;
    // The load has checked this file. Retention comes first, since the disk may be full.
    const Index step = candidates_[damage_.size()].step;
    for (std::string& warning : remove_expired(config_.checkpoints, step))
      findings.warnings.push_back(std::move(warning));
    correct_latest(folder_, step);
  }

 private:
  bool has_latest() const { return path_kind(folder_ + "/latest.txt") != PathKind::missing; }

  void expect_no_earlier_run() const {
    const std::vector<std::string> damaged = list_damaged(folder_);
    if (damaged.empty()) return;
    throw RunError(
        "{} holds only damaged checkpoints, such as {}; restore one, or start again in a new "
        "checkpoints_path",
        folder_, damaged.back());
  }

  void list_source() {
    candidates_ = list_checkpoints(source_->path);
    if (!candidates_.empty()) return;
    foreign_ = is_foreign_model(source_->path);
    if (foreign_) return;
    try {
      interop::refuse_unnamed_step(source_->path);
      // For weights there are more places to look, and this explains them all.
      if (source_->purpose == Purpose::weights) read_model_config(source_->path);
      candidates_.push_back({-1, resolve_checkpoint(source_->path)});
    } catch (const Error& error) {
      throw Error(error.status(), fmt::format("{}: {}", source_->key, error.what()));
    }
  }

  Start next_checkpoint(Findings& findings) {
    while (true) {
      try {
        return start_from(candidates_[damage_.size()], findings);
      } catch (const DamageError& damage) {
        reject(damage);
      }
    }
  }

  Start start_from(const ListedCheckpoint& candidate, Findings& findings) const {
    const CheckpointReader reader(candidate.path);
    const CheckpointHeader& saved = reader.header();
    if (candidate.step >= 0 && candidate.step != saved.progress.step)
      throw DamageError(candidate.path, fmt::format("it holds step {}", saved.progress.step));
    if (own_ && source_) check_source(candidate.path, saved, findings);
    Start start = reconcile(config_, request_, own_ ? Purpose::carry_on : source_->purpose,
                            candidate.path, saved, findings);
    if (own_) start.header.sources = saved.sources;
    return start;
  }

  /// The command that began a run continues it; a different source would mix two runs.
  void check_source(const std::string& newest, const CheckpointHeader& saved,
                    Findings& findings) const {
    for (const std::string& spelling : spellings_of(source_->path)) {
      if (std::ranges::count(saved.sources, spelling) > 0) return;
    }
    if (is_same_path(source_->path, newest)) return;
    findings.problems.push_back(fmt::format(
        "{0} is {1}, but {2} already holds a run, at step {3}, that did not start from there; to "
        "roll back or branch, choose a new checkpoints_path; to continue that run, leave out {0}",
        source_->key, source_->path, folder_, saved.progress.step));
  }

  const Config& config_;
  const StartRequest& request_;
  std::string folder_;
  std::optional<StartSource> source_;
  bool own_ = false;  ///< Whether the candidates are in checkpoints_path.
  bool foreign_ = false;
  std::vector<ListedCheckpoint> candidates_;  ///< The step is -1 for a file that was named.
  std::vector<std::string> damage_;           ///< What is wrong with the first candidates.
};

Start weights_to_evaluate(const Config& config, const std::string& resume, Findings& findings) {
  std::string path = resume;
  if (path.empty() && !list_checkpoints(config.checkpoints.path).empty())
    path = config.checkpoints.path;
  for (const StartSource& source : sources_of(config, resume)) {
    if (path.empty() && !is_same_path(source.path, config.checkpoints.path)) path = source.path;
  }
  if (path.empty()) {
    throw InputError("{} holds no checkpoint to evaluate; train first, or name one with --resume",
                     config.checkpoints.path);
  }
  if (list_checkpoints(path).empty() && is_foreign_model(path)) {
    Start start = foreign_start(config, {}, {"", path, Purpose::weights}, findings);
    findings.throw_problems();
    // Published weights may come without an account of their run.
    Findings ignored;
    if (const std::optional<std::string> step = interop::find_nanotron_step(path))
      ignored.attempt(
          [&] { start.header.progress = interop::read_nanotron_run(*step, ignored).progress; });
    return start;
  }
  const CheckpointReader reader(resolve_checkpoint(path));
  Start start = reconcile(config, {}, Purpose::weights, reader.path(), reader.header(), findings);
  findings.throw_problems();
  start.header.progress = reader.header().progress;
  return start;
}

/// Gives all ranks what they need of rank 0's start.
void share_start(Start& start, const Communicator& world) {
  const auto share = [&](auto&... values) { (world.broadcast(std::span(&values, 1)), ...); };
  share(start.kind, start.contents, start.from_own_folder, start.header.progress,
        start.config.tokens.global_batch_size);
  for (std::string* text : {&start.path, &start.description, &start.header.data_position})
    world.broadcast(*text);
}

}  // namespace

Start start_job(const Config& config, const StartRequest& request, const Communicator& world,
                Console& console, const std::function<void(const Start&)>& load) {
  const auto on_first_rank = [&](const auto& action) {
    world.agree([&] {
      if (world.rank() != 0) return;
      const StallGuard guard(world, "the checkpoints' disk", StallGuard::Awaited::disk);
      action();
    });
  };
  std::optional<StartSearch> search;
  on_first_rank([&] { search.emplace(config, request); });
  while (true) {
    Start start{.config = config};
    Findings findings;
    on_first_rank([&] {
      start = search->next(findings);
      findings.throw_problems();
    });
    share_start(start, world);
    try {
      load(start);
    } catch (const DamageError& damage) {
      on_first_rank([&] { search->reject(damage); });
      continue;
    }
    on_first_rank([&] { search->conclude(!request.latest_step, findings); });
    console.report(findings);
    return start;
  }
}

Start preview_start(const Config& config, const StartRequest& request, Findings& findings) {
  try {
    StartSearch search(config, request);
    Start start = search.next(findings);
    if (start.contents == Contents::weights_and_moments && interop::find_nanotron_step(start.path))
      interop::check_nanotron_optimizer(start.path, config.model.vocabulary);
    search.conclude(false, findings);
    return start;
  } catch (const Error& error) {
    findings.problems.emplace_back(error.what());
    return {.description = "unknown", .config = config};
  }
}

Start find_weights(const Config& config, const std::string& resume, const Communicator& world) {
  Findings ignored;
  return find_weights(config, resume, world, ignored);
}

Start find_weights(const Config& config, const std::string& resume, const Communicator& world,
                   Findings& findings) {
  // Rank 0 alone chooses, since a running job may publish a newer file at any moment.
  Start start = world.agree([&] {
    return world.rank() == 0 ? weights_to_evaluate(config, resume, findings)
                             : Start{.config = config};
  });
  share_start(start, world);
  return start;
}

}  // namespace anygrid
