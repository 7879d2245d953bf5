#include <cuda_runtime.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "anygrid/core/range.hpp"
#include "stand_in.hpp"

namespace stand_in {
namespace {

constexpr Index kPage = 4096;

/// An allocation ends as near to an inaccessible page as its alignment allows.
struct Region {
  std::byte* pages;
  Index page_bytes;
  std::byte* start;
  Index bytes;
  Place place;
};

struct Memory {
  std::recursive_mutex mutex;
  std::map<const std::byte*, Region> regions;  ///< By the end of the inaccessible page.
  Index device_bytes = 0;
  int accesses = 0;

  const Region* find(const void* address) const {
    const auto* byte = static_cast<const std::byte*>(address);
    const auto found = regions.upper_bound(byte);
    return found != regions.end() && found->second.pages <= byte ? &found->second : nullptr;
  }

  void protect(const Region& region) const {
    if (region.place != Place::device) return;
    mprotect(region.pages, region.page_bytes, accesses > 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

  void change_accesses(int by) {
    const std::lock_guard lock(mutex);
    accesses += by;
    if (accesses > 1 || (accesses == 1 && by < 0)) return;
    for (const auto& [end, region] : regions) protect(region);
  }
};

Memory& memory() {
  static auto* const instance = new Memory;  // Threads use it until the process ends.
  return *instance;
}

void* allocate(Index bytes, Place place) {
  // New memory starts with NaNs, to show reads of what was never written.
  constexpr Index kMostPoisoned = Index{2} << 20U;
  const Index page_bytes = anygrid::round_up(bytes, kPage);
  void* mapped = mmap(nullptr, page_bytes + kPage, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapped != MAP_FAILED, "the host has room for the pretend GPU's memory");
  auto* pages = static_cast<std::byte*>(mapped);
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  const Region region{pages, page_bytes, pages + page_bytes - anygrid::round_up(bytes, 256), bytes,
                      place};
  std::memset(region.start, 0xff, std::min(bytes, kMostPoisoned));
  const std::lock_guard lock(memory().mutex);
  memory().regions[pages + page_bytes + kPage] = region;
  memory().protect(region);
  if (place == Place::device) memory().device_bytes += bytes;
  return region.start;
}

void release(void* address, Place place) {
  synchronize_device();
  const std::lock_guard lock(memory().mutex);
  const Region* found = memory().find(address);
  require(found != nullptr && found->start == address && found->place == place,
          "memory is freed as it was allocated");
  const Region region = *found;
  if (place == Place::device) memory().device_bytes -= region.bytes;
  memory().regions.erase(region.pages + region.page_bytes + kPage);
  munmap(region.pages, region.page_bytes + kPage);
}

Index extent_of(std::size_t pitch, std::size_t width, std::size_t height) {
  require(height > 0 && width <= pitch, "a row is no wider than its pitch");
  return static_cast<Index>((height - 1) * pitch + width);
}

}  // namespace

Place place_of(const void* address, Index bytes) {
  const std::lock_guard lock(memory().mutex);
  const Region* region = memory().find(address);
  if (region == nullptr) return Place::host;
  const Index offset = static_cast<const std::byte*>(address) - region->start;
  require(offset >= 0 && offset + bytes <= region->bytes, "an operand stays inside its allocation");
  return region->place;
}

void require_device(const void* address, Index bytes, Index alignment) {
  require(place_of(address, bytes) == Place::device, "an operand is in device memory");
  require(reinterpret_cast<std::uintptr_t>(address) % alignment == 0, "an operand is aligned");
}

Index device_bytes() {
  return memory().device_bytes;
}

void inspect_argument(const void* argument, std::size_t bytes) {
  const std::lock_guard lock(memory().mutex);
  for (std::size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
    std::byte* word = nullptr;
    std::memcpy(static_cast<void*>(&word), static_cast<const std::byte*>(argument) + at,
                sizeof(word));
    const auto number = reinterpret_cast<std::uintptr_t>(word);
    if (number < std::uintptr_t{1} << 44U || memory().find(word) != nullptr) continue;
    unsigned char is_resident = 0;
    const bool is_mapped = mincore(word - number % kPage, 1, &is_resident) == 0;
    require(!is_mapped, "a kernel gets no pointer to host memory");
  }
}

DeviceAccess::DeviceAccess() {
  memory().change_accesses(1);
}

DeviceAccess::~DeviceAccess() {
  memory().change_accesses(-1);
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  const Index room = (setting("STAND_IN_MIB", 81920) << 20U) - device_bytes();
  if (static_cast<Index>(bytes) > room) return cudaErrorMemoryAllocation;
  *address = allocate(static_cast<Index>(bytes), Place::device);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, std::size_t bytes) {
  *address = allocate(static_cast<Index>(bytes), Place::pinned);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  release(address, Place::device);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  release(address, Place::pinned);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, value, bytes, 1, stream);
}

cudaError_t cudaMemset2DAsync(void* to, std::size_t pitch, int value, std::size_t width,
                              std::size_t height, cudaStream_t stream) {
  require_device(to, extent_of(pitch, width, height));
  enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) {
      std::memset(static_cast<std::byte*>(to) + row * pitch, value, width);
    }
  });
  return cudaSuccess;
}

// Pinned memory is read and written when the copy runs. Ordinary memory is read during the call,
// and a copy to it has ended when the call returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Place target = place_of(to, static_cast<Index>(bytes));
  const Place source = place_of(from, static_cast<Index>(bytes));
  require((target == Place::device) == (kind != cudaMemcpyDeviceToHost) &&
              (source == Place::device) == (kind != cudaMemcpyHostToDevice),
          "a copy's direction fits its pointers");
  const auto* first = static_cast<const std::byte*>(from);
  require(first + bytes <= to || static_cast<std::byte*>(to) + bytes <= from,
          "a copy does not overlap itself");
  if (source == Place::host) {
    enqueue(stream, [to, staged = std::vector<std::byte>(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  } else {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }
  return target == Place::host ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  require(width <= to_pitch && width <= from_pitch, "a row is no wider than its pitch");
  for (std::size_t row = 0; row < height; ++row) {
    cudaMemcpyAsync(static_cast<std::byte*>(to) + row * to_pitch,
                    static_cast<const std::byte*>(from) + row * from_pitch, width, kind, stream);
  }
  return cudaSuccess;
}
