#include "retention.hpp"

#include <filesystem>
#include <set>
#include <utility>

#include "anygrid/checkpoint/folder.hpp"
#include "core/files.hpp"
#include "marks.hpp"

namespace anygrid {
namespace {

std::vector<std::string> expired_files(const CheckpointConfig& config, Index newest,
                                       Index keep_last, const std::vector<std::string>& in_use) {
  std::set<std::string> spared(in_use.begin(), in_use.end());
  for (const Index step : config.keep_steps) spared.insert(checkpoint_path(config.path, step));
  std::vector<std::string> paths = list_expired(config.path, newest, keep_last, config.keep_every);
  std::erase_if(paths, [&](const std::string& path) {
    return spared.contains(path) || Mark::kept(path).is_set() ||
           (!config.after_save.empty() && Mark::awaits_command(path).is_set());
  });
  return paths;
}

/// Checkpoints do not store keep_steps, and a later job's config may lack them by mistake.
void mark_kept_steps(const CheckpointConfig& config) {
  for (const Index step : config.keep_steps) {
    const std::string path = checkpoint_path(config.path, step);
    if (access(path.c_str(), F_OK) == 0) Mark::kept(path).set();
  }
}

}  // namespace

std::vector<std::string> list_expired(const std::string& folder, Index newest, Index keep_last,
                                      Index keep_every) {
  std::vector<std::string> expired;
  if (keep_last == 0) return expired;
  Index seen = 1;
  for (const auto& [step, path] : list_checkpoints(folder)) {
    std::error_code error;
    // We make no links or folders, so one with such a name is the user's.
    if (step >= newest ||
        !std::filesystem::is_regular_file(std::filesystem::symlink_status(path, error)))
      continue;
    if (++seen > keep_last && (keep_every == 0 || step % keep_every != 0)) expired.push_back(path);
  }
  return expired;
}

std::vector<std::string> apply_retention(const std::string& folder, Index newest, Index keep_last,
                                         Index keep_every) {
  return remove_expired({.path = folder, .keep_last = keep_last, .keep_every = keep_every}, newest);
}

std::vector<std::string> remove_expired(const CheckpointConfig& config, Index newest,
                                        const std::vector<std::string>& in_use) {
  mark_kept_steps(config);
  std::vector<std::string> warnings;
  for (const std::string& path : expired_files(config, newest, config.keep_last, in_use)) {
    std::error_code error;
    std::filesystem::remove(path, error);
    if (error) warnings.push_back(fmt::format("cannot remove {}: {}", path, error.message()));
  }
  return warnings;
}

Retention::Retention(CheckpointConfig config)
    : config_(std::move(config)),
      after_save_(config_.after_save,
                  [this](const std::string& warning) { note_command_end(warning); }) {}

void Retention::resume_commands() {
  if (config_.after_save.empty()) return;
  std::vector<ListedCheckpoint> saved = list_checkpoints(config_.path);
  std::ranges::reverse(saved);
  for (const ListedCheckpoint& checkpoint : saved) {
    if (Mark::awaits_command(checkpoint.path).is_set()) after_save_.add(checkpoint.path);
  }
}

void Retention::note_command_end(const std::string& warning) {
  const std::lock_guard lock(mutex_);
  if (!warning.empty()) return warnings_.push_back(warning);
  try {
    apply();
  } catch (const Error& error) {
    warnings_.emplace_back(error.what());
  }
}

void Retention::note_published(Index step) {
  const std::lock_guard lock(mutex_);
  newest_ = step;
  mark_kept_steps(config_);
  after_save_.add(checkpoint_path(config_.path, step));
  apply();
}

void Retention::note_read_back() {
  const std::lock_guard lock(mutex_);
  is_trusted_ = true;
  apply();
}

bool Retention::is_held_up() {
  const std::lock_guard lock(mutex_);
  return !is_trusted_ && newest_ >= 0 &&
         !expired_files(config_, newest_, config_.keep_last, files_in_use()).empty();
}

std::vector<std::string> Retention::take_warnings() {
  const std::lock_guard lock(mutex_);
  return std::exchange(warnings_, {});
}

void Retention::apply() {
  if (!is_trusted_) return;
  for (std::string& warning : remove_expired(config_, newest_, files_in_use()))
    warnings_.push_back(std::move(warning));
}

std::string with_retention_advice(const std::string& message, const CheckpointConfig& config) {
  if (!is_lack_of_room(message)) return message;
  try {
    const std::vector<ListedCheckpoint> held = list_checkpoints(config.path);
    if (held.empty() || expired_files(config, held.front().step, 1, {}).empty())
      return message + ", or choose a checkpoints_path with more";
    return fmt::format("{}, or set checkpoints.keep_last to less than {}", message, held.size());
  } catch (const Error&) {
    return message;  // The first failure is the one to tell.
  }
}

}  // namespace anygrid
