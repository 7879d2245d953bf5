#include "anygrid/checkpoint/folder.hpp"

#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <optional>

#include "anygrid/checkpoint/raw_file.hpp"
#include "anygrid/core/text.hpp"
#include "core/files.hpp"
#include "file_system.hpp"
#include "temporaries.hpp"

namespace anygrid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLatest = "latest.txt";

std::string inside(const std::string& folder, std::string_view name) {
  return (fs::path(folder) / name).string();
}

std::string name_for(Index step) {
  return fmt::format("step-{:08}.h5", step);
}

/// Only for exactly the names that we give.
std::optional<Index> step_in(std::string_view name) {
  constexpr std::string_view kPrefix = "step-";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  Index step = -1;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == name_for(step) ? std::optional(step) : std::nullopt;
}

bool is_absent(std::error_code error) {
  return error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename().string());
  if (error && !is_absent(error)) throw_file_error("list", folder, error.value());
  return names;
}

bool starts_like_hdf5(const std::string& path) {
  const RawFile file(path, RawFile::Mode::read);
  std::string start(std::min<Index>(file.size(), 4), '\0');
  file.read(0, start.data(), std::ssize(start));
  return start == "\x89HDF";
}

}  // namespace

std::string checkpoint_path(const std::string& folder, Index step) {
  return inside(folder, name_for(step));
}

std::vector<ListedCheckpoint> list_checkpoints(const std::string& folder) {
  std::vector<ListedCheckpoint> found;
  for (const std::string& name : names_in(folder)) {
    if (const auto step = step_in(name)) found.push_back({*step, inside(folder, name)});
  }
  std::sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.step > b.step; });
  return found;
}

std::vector<std::string> list_damaged(const std::string& folder) {
  std::vector<std::string> names = names_in(folder);
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with("step-") || !name.ends_with(".damaged");
  });
  std::sort(names.begin(), names.end());
  return names;
}

std::string resolve_checkpoint(const std::string& path) {
  if (path.starts_with("s3://")) {
    throw InputError("{} is not read from S3; copy it with `aws s3 sync {} FOLDER`, and name that",
                     path, shell_quote(path));
  }
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (is_absent(error))
    throw InputError("{} does not exist; name a checkpoint file, or a folder of them", path);
  if (error) throw_file_error("open", path, error.value());
  if (fs::is_directory(status)) {
    const std::vector<ListedCheckpoint> found = list_checkpoints(path);
    if (!found.empty()) return found.front().path;
    throw InputError("{} holds no checkpoint: no file there is named like {}", path, name_for(10));
  }
  // A file with our extension was meant as a checkpoint, so whatever is wrong with it is damage.
  if (fs::is_regular_file(status) &&
      (path.ends_with(".h5") || path.ends_with(".damaged") || starts_like_hdf5(path)))
    return path;
  throw InputError("{} is not a checkpoint; name an .h5 file, or a folder of them", path);
}

void write_latest(const std::string& folder, Index step) {
  const std::string path = inside(folder, kLatest);
  const std::string text = fmt::format("{}\n", step);
  const TemporaryFile temporary(path);
  RawFile file(temporary.path(), RawFile::Mode::create);
  file.write(0, text.data(), std::ssize(text));
  file.sync();
  file.close();
  rename_durably(temporary.path(), path);
}

void correct_latest(const std::string& folder, Index step) {
  Index stated = -1;
  const std::string path = inside(folder, kLatest);
  std::error_code error;
  if (fs::is_regular_file(path, error)) std::ifstream(path) >> stated;
  if (stated != step) write_latest(folder, step);
}

void remove_temporaries(const std::string& folder) {
  for (const std::string& name : names_in(folder)) {
    const std::string_view meant = final_name(name);
    if (meant == kLatest || meant == kProbeName || step_in(meant))
      unlink(inside(folder, name).c_str());
  }
}

std::string set_aside(const std::string& path) {
  std::string target = path + ".damaged";
  for (int copy = 2; access(target.c_str(), F_OK) == 0; ++copy)
    target = fmt::format("{}.{}.damaged", path, copy);
  rename_durably(path, target);
  return target;
}

std::string withdraw(const std::string& folder, Index step) {
  const std::string target = set_aside(checkpoint_path(folder, step));
  const std::vector<ListedCheckpoint> left = list_checkpoints(folder);
  if (left.empty()) {
    unlink(inside(folder, kLatest).c_str());
  } else {
    correct_latest(folder, left.front().step);
  }
  return target;
}

}  // namespace anygrid
