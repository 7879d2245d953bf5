#include "after_save.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "anygrid/core/error.hpp"
#include "anygrid/data/files.hpp"
#include "core/strings.hpp"
#include "marks.hpp"

namespace anygrid {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(10);

/// With the variables of a rank, an MPI program would try to join the job, and `sbatch` would
/// inherit its resources.
bool describes_the_job(std::string_view variable) {
  const auto starts = [&](std::string_view prefix) { return variable.starts_with(prefix); };
  return std::ranges::any_of(std::array{"OMPI_", "PMI_", "PMIX_", "PRTE_", "MPI_LOCAL", "PALS_",
                                        "SLURM_", "ANYGRID_EVENTS=", "ANYGRID_FIT_GRID="},
                             starts) &&
         std::ranges::none_of(std::array{"OMPI_ALLOW_", "SLURM_CONF", "SLURM_JWT="}, starts);
}

/// In a process group of its own, which Ctrl-C does not reach. Returns an errno, or 0.
int spawn(pid_t& child, std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  std::vector<char*> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!describes_the_job(*entry)) variables.push_back(*entry);
  }
  variables.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // If the log's reader has gone, the program's first line would kill it.
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    if (pollfd log{.fd = number, .events = 0, .revents = 0}; poll(&log, 1, 0) > 0)
      posix_spawn_file_actions_addopen(&files, number, "/dev/null", O_WRONLY, 0);
  }
  sigset_t ignored_here;
  sigemptyset(&ignored_here);
  for (const int number : {SIGPIPE, SIGXFSZ}) sigaddset(&ignored_here, number);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &ignored_here);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error =
      posix_spawnp(&child, arguments[0], &files, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

/// Whatever outlived the job would hold its log open, and so keep the launcher waiting.
void end_process_group(pid_t leader) {
  constexpr int kPollsOfGrace = 40;
  kill(-leader, SIGTERM);
  for (int polls = 0; polls < kPollsOfGrace; ++polls) {
    waitpid(leader, nullptr, WNOHANG);
    if (kill(-leader, 0) != 0) return;
    std::this_thread::sleep_for(kPollInterval);
  }
  kill(-leader, SIGKILL);
}

/// Returns how it failed; empty if it did not.
std::string run_to_end(const std::vector<std::string>& words, const std::stop_token& stop) {
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignored it, the exit status would be lost.
  pid_t child = 0;
  if (const int error = spawn(child, words))
    return "could not be started: " + std::generic_category().message(error);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stop.stop_requested()) {
      end_process_group(child);
      return "was ended with the job";
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  if (WIFSIGNALED(status)) return fmt::format("was killed by signal {}", WTERMSIG(status));
  return status == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

void AfterSave::add(const std::string& path) {
  if (command_.empty()) return;
  Mark::awaits_command(path).set();
  const std::lock_guard lock(mutex_);
  pending_.push_back(path);
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

std::vector<std::string> AfterSave::pending() const {
  const std::lock_guard lock(mutex_);
  return {pending_.begin(), pending_.end()};
}

void AfterSave::work(const std::stop_token& stop) {
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kPollInterval)) {
    const std::vector<std::string> paths = pending();
    if (paths.empty()) continue;
    std::vector<std::string> words = command_;
    words.push_back(std::filesystem::absolute(paths.front()));
    const std::string failure = run_to_end(words, stop);
    if (stop.stop_requested()) return;
    // The warning is there before the file counts as done, and retention runs after that.
    if (!failure.empty()) {
      on_end_(fmt::format("checkpoints.after_save: {} {} for {}", shell_quote(words[0]), failure,
                          paths.front()));
    }
    Mark::awaits_command(paths.front()).clear();
    {
      const std::lock_guard lock(mutex_);
      pending_.pop_front();
    }
    on_end_("");
  }
}

std::string why_unstartable(const std::vector<std::string>& command) {
  if (command.empty()) return "";
  const std::string& program = command.front();
  const bool is_path = program.find('/') != std::string::npos;
  const std::string folders = is_path ? "" : environment("PATH").value_or("/bin:/usr/bin");
  for (const std::string_view folder : split(folders, ':')) {
    const std::filesystem::path path = std::filesystem::path(folder) / program;
    if (access(path.c_str(), X_OK) == 0 && path_kind(path) != PathKind::folder) return "";
  }
  return fmt::format(
      "checkpoints.after_save: {} is no executable file{}; give the program, and "
      "then each argument as an item of its own",
      shell_quote(program), is_path ? "" : " on the PATH");
}

}  // namespace anygrid
