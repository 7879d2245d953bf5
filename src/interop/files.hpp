#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "anygrid/core/range.hpp"

/// The little that this module asks of the file system.
namespace anygrid::interop {

bool exists(const std::string& path);
bool is_file(const std::string& path);
bool is_folder(const std::string& path);

/// With links resolved, where they can be.
std::string absolute_path(const std::string& path);

/// "a/b/c" without its last part; "." if it has only one.
std::string parent_folder(const std::string& path);

/// Throws InputError if that is not possible.
void create_folders(const std::string& path);

/// The names of a folder's entries, sorted.
std::vector<std::string> list_folder(const std::string& path);

/// The paths of all files below a folder, from that folder, sorted.
std::vector<std::string> list_tree(const std::string& path);

/// Throws InputError if the file is missing or has more than `most_bytes`.
std::string read_whole_file(const std::string& path, Index most_bytes);

/// An output folder whose files appear only when all are complete.
class StagedFolder {
 public:
  /// Throws InputError unless the folder is new or empty.
  explicit StagedFolder(const std::string& folder);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  /// Removes whatever was not published.
  ~StagedFolder();

  /// Where to write the file with this name.
  std::string path_of(const std::string& name) const { return staging_ + "/" + name; }
  void write(const std::string& name, std::string_view contents) const;

  /// Moves the files into place, `last` after all the others.
  void publish(const std::string& last);

 private:
  std::string folder_;
  std::string staging_;
  bool is_new_;
  int descriptor_ = -1;
};

}  // namespace anygrid::interop
