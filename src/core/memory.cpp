#include "anygrid/core/memory.hpp"

#include <sys/mman.h>

#include <cstring>

namespace anygrid {
namespace {

/// A page ahead of the data holds the mapping's length, for the deleter.
constexpr Index kHeaderBytes = 4096;

void unmap(std::byte* data) {
  std::byte* mapping = data - kHeaderBytes;
  std::size_t length = 0;
  std::memcpy(&length, mapping, sizeof length);
  munmap(mapping, length);
}

}  // namespace

Allocation allocate_pages(Index bytes) {
  const auto length = static_cast<std::size_t>(bytes + kHeaderBytes);
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return {nullptr, unmap};
  madvise(mapping, length, MADV_HUGEPAGE);
  std::memcpy(mapping, &length, sizeof length);
  return {static_cast<std::byte*>(mapping) + kHeaderBytes, unmap};
}

}  // namespace anygrid
