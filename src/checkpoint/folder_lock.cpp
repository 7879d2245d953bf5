// Claiming a run's folder for one job.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/raw_file.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/stopwatch.hpp"
#include "core/files.hpp"
#include "temporaries.hpp"

namespace anygrid {
namespace {

namespace fs = std::filesystem;

std::string lock_path(const std::string& folder) {
  return (fs::path(folder) / ".lock").string();
}

/// Whether `path` still names the open file, which a holder removes as it leaves.
bool is_file_at(int descriptor, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

/// Tells a job that finds the lock taken who has it. A full disk may prevent that, and no harm.
bool sign_lock(int descriptor) {
  std::string holder = fmt::format("process {} on {}", getpid(), host_name());
  if (const char* job = std::getenv("SLURM_JOB_ID")) holder += fmt::format(", SLURM job {}", job);
  return ftruncate(descriptor, 0) == 0 && pwrite(descriptor, holder.data(), holder.size(), 0) > 0;
}

std::string read_signature(int descriptor) {
  std::array<char, 200> holder{};
  return pread(descriptor, holder.data(), holder.size() - 1, 0) > 0 ? holder.data() : "";
}

std::string lock_holder(int descriptor) {
  const std::string name = read_signature(descriptor);
  return name.empty() ? "another job" : fmt::format("another job ({})", name);
}

InputError no_folder(const std::string& path) {
  return InputError("checkpoints.checkpoints_path: {} is not a folder; choose another", path);
}

/// Returns the folders that were missing, the innermost first.
std::vector<std::string> create_run_folder(const std::string& folder) {
  std::vector<std::string> missing;
  std::error_code error;
  for (fs::path path = folder; path.has_relative_path(); path = path.parent_path()) {
    if (fs::symlink_status(path, error).type() != fs::file_type::not_found) break;
    missing.push_back(path.string());
  }
  fs::create_directories(folder, error);
  if (error == std::errc::not_a_directory || error == std::errc::file_exists)
    throw no_folder(folder);
  if (error) throw_file_error("create the folder", folder, error.value());
  return missing;
}

}  // namespace

void check_writable(const std::string& folder, Findings& findings) {
  std::error_code error;
  fs::path nearest = fs::absolute(folder, error);
  while (nearest.has_relative_path() && !fs::exists(fs::symlink_status(nearest, error)))
    nearest = nearest.parent_path();
  if (!fs::is_directory(nearest, error)) {
    findings.problems.emplace_back(no_folder(nearest.string()).what());
  } else if (access(nearest.c_str(), W_OK | X_OK) != 0) {
    findings.warnings.push_back(
        fmt::format("checkpoints.checkpoints_path: {} cannot be written from here; the job fails "
                    "unless its nodes can",
                    nearest.string()));
  }
}

std::optional<LockHolder> find_lock_holder(const std::string& folder) {
  const Descriptor lock(lock_path(folder), O_RDONLY);
  if (!lock.is_open()) return std::nullopt;
  // A job that starts at this moment only tries again.
  const bool is_held = flock(lock.number(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return LockHolder{read_signature(lock.number()), is_held};
}

FolderLock::FolderLock(const std::string& folder, Findings& findings, double patience_seconds)
    : path_(lock_path(folder)) {
  for (const Stopwatch waiting;; usleep(100'000)) {
    // Each time, since the job that we wait for may take its empty folder along.
    std::ranges::move(create_run_folder(folder), std::back_inserter(created_));
    descriptor_ = Descriptor(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!descriptor_.is_open()) throw_file_error("write to", folder, errno);
    const int number = flock(descriptor_.number(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (number == 0 && is_file_at(descriptor_.number(), path_)) break;
    if (number != 0 && number != EWOULDBLOCK && number != EINTR) {
      findings.warnings.push_back(
          fmt::format("cannot lock {} ({}); make sure that no other job uses it", folder,
                      std::generic_category().message(number)));
      break;
    }
    const std::string holder = lock_holder(descriptor_.number());
    descriptor_.close();
    if (waiting.seconds() >= patience_seconds) {
      throw InputError("{} is in use by {}; end that job, or choose another checkpoints_path",
                       folder, holder);
    }
  }
  remove_temporaries(folder);
  sign_lock(descriptor_.number());
}

FolderLock::~FolderLock() {
  unlink(path_.c_str());
  descriptor_.close();  // NFS keeps an open file in its folder, under another name.
  for (const std::string& folder : created_) rmdir(folder.c_str());
}

}  // namespace anygrid
