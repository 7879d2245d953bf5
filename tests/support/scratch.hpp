#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace anygrid::test {

/// A temporary folder, removed with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

  /// Creates a file, and the folders above it; returns its path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
};

/// Empty if there is no such file.
std::string read_file(const std::string& path);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The message of what `action` throws; empty if it throws nothing.
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

}  // namespace anygrid::test
