#include "library.hpp"

#include <dlfcn.h>

#include "anygrid/core/error.hpp"

namespace anygrid::cuda {

Library::Library(const char* stem, int major, const char* probe)
    : file_(fmt::format("lib{}.so.{}", stem, major)), handle_(RTLD_DEFAULT) {
  if (dlsym(RTLD_DEFAULT, probe) != nullptr) return;
  handle_ = dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ != nullptr) return;
  problem_ =
      fmt::format("cannot load {} ({}): add its folder to LD_LIBRARY_PATH", file_, dlerror());
}

void* Library::find(const char* function) const {
  if (!is_loaded()) throw RunError("{}.", problem_);
  void* address = dlsym(handle_, function);
  if (address != nullptr) return address;
  throw RunError("{} has no function {}: put a newer one first in LD_LIBRARY_PATH.", file_,
                 function);
}

void load_runtime_compiler(int cuda_major) {
  const Library nvrtc("nvrtc", cuda_major, "nvrtcVersion");
  if (!nvrtc.is_loaded()) return;
  int major = 0;
  int minor = 0;
  reinterpret_cast<int (*)(int*, int*)>(nvrtc.find("nvrtcVersion"))(&major, &minor);
  dlopen(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace anygrid::cuda
