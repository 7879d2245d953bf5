#include "files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "anygrid/core/error.hpp"
#include "anygrid/core/hash.hpp"

namespace anygrid {
namespace {

constexpr Index kLargestCall = Index{1} << 29;
constexpr std::string_view kTemporarySuffix = ".partial";
constexpr std::size_t kTagDigits = 8;
constexpr std::string_view kFreeSpace = "; free some space";

std::string_view remedy_for(int number) {
  if (number == ENOSPC || number == EDQUOT) return kFreeSpace;
  if (number == EFBIG)
    return "; raise the limit on file size (ulimit -f), or use a file system with more space";
  if (number == EROFS || number == EACCES || number == EPERM)
    return "; check the permissions of the file and its folder";
  return "";
}

}  // namespace

Descriptor::Descriptor(const std::string& path, int flags)
    : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

bool Descriptor::close() {
  return !is_open() || ::close(std::exchange(number_, -1)) == 0;
}

void throw_file_error(std::string_view action, const std::string& path, int number) {
  throw RunError("cannot {} {}: {}{}", action, path, std::generic_category().message(number),
                 remedy_for(number));
}

bool is_lack_of_room(std::string_view message) {
  return message.ends_with(kFreeSpace);
}

Index read_at(const Descriptor& file, const std::string& path, Index offset, void* data,
              Index bytes) {
  Index done = 0;
  while (done < bytes) {
    const Index count = pread(file.number(), static_cast<char*>(data) + done,
                              std::min(bytes - done, kLargestCall), offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw_file_error("read", path, errno);
    done += std::max<Index>(count, 0);
  }
  return done;
}

void write_at(const Descriptor& file, const std::string& path, Index offset,
              std::string_view data) {
  for (Index done = 0; done < std::ssize(data);) {
    const std::string_view part = data.substr(done, kLargestCall);
    const Index count = pwrite(file.number(), part.data(), part.size(), offset + done);
    if (count < 0 && errno != EINTR) throw_file_error("write", path, errno);
    done += std::max<Index>(count, 0);
  }
}

void sync_file(const Descriptor& file, const std::string& path) {
  if (fsync(file.number()) != 0) throw_file_error("write", path, errno);
}

int sync_folder(const std::string& folder) {
  const Descriptor opened(folder, O_RDONLY | O_DIRECTORY);
  if (opened.is_open() && fsync(opened.number()) == 0) return 0;
  // Some network file systems cannot sync a folder; their renames are synchronous.
  return errno == EINVAL || errno == ENOTSUP ? 0 : errno;
}

std::string temporary_name(const std::string& path) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const auto tag = static_cast<std::uint32_t>(combine(combine(getpid(), now.tv_sec), now.tv_nsec));
  return fmt::format("{}.{:0{}x}{}", path, tag, kTagDigits, kTemporarySuffix);
}

std::string_view final_name(std::string_view temporary) {
  const std::size_t added = 1 + kTagDigits + kTemporarySuffix.size();
  if (temporary.size() <= added || !temporary.ends_with(kTemporarySuffix)) return {};
  const std::size_t dot = temporary.size() - added;
  const bool tagged =
      temporary[dot] == '.' &&
      temporary.find_first_not_of("0123456789abcdef", dot + 1) == dot + 1 + kTagDigits;
  return tagged ? temporary.substr(0, dot) : std::string_view();
}

TemporaryFile::~TemporaryFile() {
  unlink(path_.c_str());
}

void refresh_names(const std::string& folder) {
  if (DIR* entries = opendir(folder.c_str())) closedir(entries);
}

void rename_durably(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error("create", to, errno);
  const int number = sync_folder(to.substr(0, to.rfind('/') + 1) + ".");
  if (number != 0) throw_file_error("sync the folder of", to, number);
}

std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  const char* home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home != '\0') return home + path.substr(end);
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry == nullptr ? path : entry->pw_dir + path.substr(end);
}

}  // namespace anygrid
