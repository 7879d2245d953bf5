#include "mailbox.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "stand_in.hpp"

namespace stand_in {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string path_of(const std::string& name) {
  const char* folder = std::getenv("STAND_IN_MAILBOX");
  return std::string(folder == nullptr ? "/tmp" : folder) + "/" + name;
}

}  // namespace

void post(const std::string& name, std::string_view contents) {
  const std::string draft = path_of(name + ".draft");
  const File file(std::fopen(draft.c_str(), "w"), std::fclose);
  require(file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
              std::fflush(file.get()) == 0 &&
              std::rename(draft.c_str(), path_of(name).c_str()) == 0,
          "the mailbox has room");
}

std::optional<std::string> collect(const std::string& name) {
  const std::string path = path_of(name);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  std::string contents(status.st_size, '\0');
  const File file(std::fopen(path.c_str(), "r"), std::fclose);
  require(file && std::fread(contents.data(), 1, contents.size(), file.get()) == contents.size(),
          "a message can be read");
  unlink(path.c_str());
  return contents;
}

bool was_collected(const std::string& name) {
  return access(path_of(name).c_str(), F_OK) != 0;
}

}  // namespace stand_in
