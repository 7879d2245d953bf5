// Preloaded into the program, it makes the file system misbehave. faults.hpp has its settings.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

long number_in(const char* name) {
  return std::strtol(setting(name).c_str(), nullptr, 0);
}

std::string path_of(const char* path) {
  return path == nullptr ? "" : path;
}

std::string path_of(int descriptor) {
  const int before = errno;
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  const bool found = readlink(link.c_str(), path.data(), path.size() - 1) > 0;
  errno = before;
  return found ? path.data() : "";
}

bool is_watched(const std::string& path) {
  return !setting("FAULT_FOLDER").empty() && path.starts_with(setting("FAULT_FOLDER"));
}

long own_rank() {
  return number_in("OMPI_COMM_WORLD_RANK") + number_in("PMI_RANK");
}

// Bare system calls, which do not come back here.
void log_call(std::string_view call, const std::string& path, long detail) {
  if (setting("FAULT_LOG").empty()) return;
  const std::string line = std::to_string(own_rank()) + " " + std::string(call) + " " +
                           std::to_string(detail) + " " + path + "\n";
  const long log = syscall(SYS_openat, AT_FDCWD, setting("FAULT_LOG").c_str(),
                           O_WRONLY | O_CREAT | O_APPEND, 0600);
  syscall(SYS_write, log, line.data(), line.size());
  syscall(SYS_close, log);
}

enum class Verdict { pass, fail, garble };

Verdict judge(std::string_view call, const std::string& path, long detail = 0) {
  static std::atomic<long> matches = 0;
  thread_local bool reads_slowly = false;
  if (!is_watched(path)) return Verdict::pass;
  log_call(call, path, detail);
  if (reads_slowly && call == "read") usleep(60'000);
  const long rank = number_in("FAULT_RANK");
  if (call != setting("FAULT_CALL") || path.find(setting("FAULT_NAME")) == std::string::npos ||
      (rank >= 0 && rank != own_rank()))
    return Verdict::pass;
  const long number = number_in("FAULT_NUMBER");
  if (number != 0 && ++matches != number) return Verdict::pass;
  const std::string effect = setting("FAULT_EFFECT");
  if (effect == "kill") raise(SIGKILL);
  if (effect == "garble") return Verdict::garble;
  if (effect == "slow") {
    reads_slowly = true;
    return Verdict::pass;
  }
  if (effect == "hold") {
    while (syscall(SYS_faccessat, AT_FDCWD, setting("FAULT_RELEASE").c_str(), F_OK) != 0)
      usleep(5000);
    return Verdict::pass;
  }
  errno = effect == "quota" ? EDQUOT : EIO;
  return Verdict::fail;
}

template <typename Target>
bool fails(std::string_view call, Target target, long detail = 0) {
  return judge(call, path_of(target), detail) == Verdict::fail;
}

}  // namespace

#define NEXT(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(bugprone-macro-parentheses)
/// `name` counts as a call of the kind `call` on its parameter `target`.
#define INTERCEPT(call, failure, name, parameters, arguments, ...) \
  extern "C" decltype(failure) name parameters __VA_ARGS__ {       \
    return fails(call, target) ? failure : NEXT(name) arguments;   \
  }

#define INTERCEPT_OPEN(name)                                                \
  extern "C" int name(const char* path, int flags, ...) {                   \
    va_list rest;                                                           \
    va_start(rest, flags);                                                  \
    const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;        \
    va_end(rest);                                                           \
    return fails("open", path, flags) ? -1 : NEXT(name)(path, flags, mode); \
  }

#define INTERCEPT_PWRITE(name)                                                       \
  extern "C" ssize_t name(int file, const void* data, size_t bytes, off_t at) {      \
    const Verdict verdict = judge("write", path_of(file), static_cast<long>(bytes)); \
    if (verdict == Verdict::fail) return -1;                                         \
    if (verdict == Verdict::pass) return NEXT(name)(file, data, bytes, at);          \
    std::string other(static_cast<const char*>(data), bytes);                        \
    other[0] ^= 1;                                                                   \
    return NEXT(name)(file, other.data(), bytes, at);                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
INTERCEPT_OPEN(open)
INTERCEPT_OPEN(open64)
INTERCEPT("open", static_cast<FILE*>(nullptr), fopen, (const char* target, const char* how), (target, how))
INTERCEPT("open", static_cast<FILE*>(nullptr), fopen64, (const char* target, const char* how), (target, how))
INTERCEPT("open", static_cast<DIR*>(nullptr), opendir, (const char* target), (target))
INTERCEPT("read", ssize_t{-1}, read, (int target, void* to, size_t n), (target, to, n))
INTERCEPT("read", ssize_t{-1}, pread, (int target, void* to, size_t n, off_t at), (target, to, n, at))
INTERCEPT("read", ssize_t{-1}, pread64, (int target, void* to, size_t n, off_t at), (target, to, n, at))
INTERCEPT("read", ssize_t{-1}, readv, (int target, const iovec* to, int n), (target, to, n))
INTERCEPT("read", ssize_t{-1}, preadv, (int target, const iovec* to, int n, off_t at), (target, to, n, at))
INTERCEPT_PWRITE(pwrite)
INTERCEPT_PWRITE(pwrite64)
INTERCEPT("write", ssize_t{-1}, write, (int target, const void* from, size_t n), (target, from, n))
INTERCEPT("write", ssize_t{-1}, writev, (int target, const iovec* from, int n), (target, from, n))
INTERCEPT("write", ssize_t{-1}, pwritev, (int target, const iovec* from, int n, off_t at), (target, from, n, at))
INTERCEPT("stat", -1, stat, (const char* target, struct stat* out), (target, out), noexcept)
INTERCEPT("stat", -1, stat64, (const char* target, struct stat64* out), (target, out), noexcept)
INTERCEPT("stat", -1, lstat, (const char* target, struct stat* out), (target, out), noexcept)
INTERCEPT("stat", -1, lstat64, (const char* target, struct stat64* out), (target, out), noexcept)
INTERCEPT("stat", -1, fstat, (int target, struct stat* out), (target, out), noexcept)
INTERCEPT("stat", -1, fstat64, (int target, struct stat64* out), (target, out), noexcept)
INTERCEPT("stat", -1, access, (const char* target, int how), (target, how), noexcept)
INTERCEPT("fsync", -1, fsync, (int target), (target))
INTERCEPT("fsync", -1, fdatasync, (int target), (target))
INTERCEPT("rename", -1, rename, (const char* from, const char* target), (from, target), noexcept)
INTERCEPT("resize", -1, ftruncate, (int target, off_t n), (target, n), noexcept)
INTERCEPT("reserve", -1, fallocate, (int target, int how, off_t at, off_t n), (target, how, at, n))
INTERCEPT("remove", -1, remove, (const char* target), (target), noexcept)
INTERCEPT("uncache", EIO, posix_fadvise, (int target, off_t at, off_t n, int how), (target, at, n, how), noexcept)
// clang-format on

// As on Linux, the descriptor is gone even if the call fails.
extern "C" int close(int file) {
  if (!fails("close", file)) return NEXT(close)(file);
  const int number = errno;
  NEXT(close)(file);
  errno = number;
  return -1;
}

extern "C" int fstatfs(int file, struct statfs* out) noexcept {
  const int result = fails("stat", file) ? -1 : NEXT(fstatfs)(file, out);
  const long rank = number_in("FAULT_RANK");
  if (number_in("FAULT_FILE_SYSTEM") != 0 && is_watched(path_of(file)) &&
      (rank < 0 || rank == own_rank()))
    out->f_type = number_in("FAULT_FILE_SYSTEM");
  return result;
}

// Lustre's plain layout, in 32-bit words, with stripes of 1 MiB.
extern "C" ssize_t getxattr(const char* path, const char* name, void* out, size_t bytes) noexcept {
  const auto stripes = static_cast<unsigned>(number_in("FAULT_STRIPES"));
  if (stripes == 0 || std::string_view(name) != "lustre.lov")
    return NEXT(getxattr)(path, name, out, bytes);
  const std::array<unsigned, 8> layout{0x0bd10bd0, 1, 0, 0, 0, 0, 1U << 20U, stripes};
  std::copy(layout.begin(), layout.end(), static_cast<unsigned*>(out));
  return sizeof layout;
}
