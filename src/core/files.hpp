#pragma once

#include <string>
#include <string_view>

#include "anygrid/core/detail/descriptor.hpp"
#include "anygrid/core/range.hpp"

/// The calls that every reader and writer of files shares. `path` names the file in messages.
namespace anygrid {

/// "cannot <action> <path>: <the system's reason>; <what to do>", as a RunError.
[[noreturn]] void throw_file_error(std::string_view action, const std::string& path, int number);

/// Whether a message of throw_file_error(), from any rank, tells of a full disk or quota.
bool is_lack_of_room(std::string_view message);

/// Returns the bytes read: fewer than `bytes` only at the end of the file.
Index read_at(const Descriptor& file, const std::string& path, Index offset, void* data,
              Index bytes);
void write_at(const Descriptor& file, const std::string& path, Index offset, std::string_view data);
void sync_file(const Descriptor& file, const std::string& path);

/// Makes a folder's names survive the loss of this node. Returns an errno, or 0.
int sync_folder(const std::string& folder);

/// "<path>.<tag>.partial", with a tag that no other job uses.
std::string temporary_name(const std::string& path);

/// What a name from temporary_name() was meant to become; empty for any other name.
std::string_view final_name(std::string_view temporary);

/// A temporary_name(). Whatever has that name in the end is removed.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& final_path) : path_(temporary_name(final_path)) {}
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// An NFS client goes by what it remembers of a folder's names for up to a minute, unless the
/// folder is opened. This does so.
void refresh_names(const std::string& folder);

/// Renames a file that has been synced, then syncs its folder.
void rename_durably(const std::string& from, const std::string& to);

/// As Python's os.path.expanduser: a leading `~` or `~user` becomes that home folder, if known.
std::string expand_user(const std::string& path);

}  // namespace anygrid
