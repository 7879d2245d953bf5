#pragma once

#include <string>

namespace anygrid::cuda {

/// One of NVIDIA's shared libraries, loaded once a GPU is in use, and never unloaded. Linking them
/// would tie the program to nodes that have them, and cost every CPU rank 200 MB and 80 ms.
class Library {
 public:
  /// Loads lib<stem>.so.<major>, unless the process has the function `probe` already.
  Library(const char* stem, int major, const char* probe);

  bool is_loaded() const { return problem_.empty(); }
  const std::string& file() const { return file_; }

  /// Why it is not loaded, and the remedy.
  const std::string& problem() const { return problem_; }

  /// For dlsym.
  void* handle() const { return handle_; }

  /// Throws if the library or the function is missing.
  void* find(const char* function) const;

 private:
  std::string file_;
  std::string problem_;
  void* handle_;
};

/// Loads NVRTC, with which cuDNN compiles its attention, and the library of built-ins that NVRTC
/// opens in turn. Their own searches skip the folders that this program was built with, but find
/// what is loaded already. Does nothing if they are missing: cuDNN may have its own.
void load_runtime_compiler(int cuda_major);

/// Declares a pointer with a function's name and type, and sets it from the Library `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is also the name being declared.
#define ANYGRID_IMPORT(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(library.find(#function))
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace anygrid::cuda
