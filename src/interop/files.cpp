#include "files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "anygrid/checkpoint/raw_file.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid::interop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingName = ".partial";

template <typename Iterator>
std::vector<std::string> list_entries(const std::string& path, bool only_files) {
  std::vector<std::string> names;
  std::error_code error;
  for (Iterator entry(path, error); !error && entry != Iterator(); entry.increment(error)) {
    if (only_files && is_folder(entry->path())) continue;
    names.push_back(entry->path().lexically_relative(path));
  }
  if (error) throw InputError("cannot list the folder {}: {}", path, error.message());
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool is_file(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool is_folder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

std::string absolute_path(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  return error ? path : resolved.string();
}

std::string parent_folder(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

void create_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw InputError("cannot create the folder {}: {}", path, error.message());
}

std::vector<std::string> list_folder(const std::string& path) {
  return list_entries<fs::directory_iterator>(path, false);
}

std::vector<std::string> list_tree(const std::string& path) {
  return list_entries<fs::recursive_directory_iterator>(path, true);
}

std::string read_whole_file(const std::string& path, Index most_bytes) {
  if (!is_file(path)) throw InputError("{} is missing; copy or download the model again", path);
  const RawFile file(path, RawFile::Mode::read);
  if (file.size() > most_bytes) {
    throw InputError("{} has {}, above the limit of {} for such a file", path,
                     format_bytes(file.size()), format_bytes(most_bytes));
  }
  std::string contents(file.size(), '\0');
  file.read(0, contents.data(), std::ssize(contents));
  return contents;
}

StagedFolder::StagedFolder(const std::string& folder)
    : folder_(folder), staging_(folder + "/" + kStagingName), is_new_(!exists(folder)) {
  if (!is_new_ && !is_folder(folder)) {
    throw InputError("{} exists and is not a folder; name a new or empty folder", folder);
  }
  create_folders(folder);
  for (const std::string& name : list_folder(folder)) {
    if (name == kStagingName) continue;
    throw InputError("{} already holds {}; name a new or empty folder", folder, name);
  }
  descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    throw InputError("another process is writing to {}; wait for it, or name another", folder);
  }
  std::error_code error;
  fs::remove_all(staging_, error);  // What a killed process left.
  if (!fs::create_directory(staging_, error)) {
    close(descriptor_);
    throw InputError("cannot write to {}: {}", folder, error.message());
  }
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
  if (is_new_) rmdir(folder_.c_str());  // Succeeds only if nothing was published.
  close(descriptor_);
}

void StagedFolder::write(const std::string& name, std::string_view contents) const {
  const RawFile file(path_of(name), RawFile::Mode::create);
  file.write(0, contents.data(), std::ssize(contents));
  file.sync();
}

void StagedFolder::publish(const std::string& last) {
  std::vector<std::string> names = list_folder(staging_);
  std::erase(names, last);
  names.push_back(last);
  for (const std::string& name : names) {
    if (rename(path_of(name).c_str(), (folder_ + "/" + name).c_str()) != 0) {
      throw RunError("cannot move {} into {}: {}", name, folder_, std::strerror(errno));
    }
  }
  fsync(descriptor_);
}

}  // namespace anygrid::interop
