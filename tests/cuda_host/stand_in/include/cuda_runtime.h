#pragma once

// What kernels see, for compiling them as ordinary C++. Each thread of a block is a fiber.

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
// One block runs at a time.
#define __shared__ static

struct dim3 {
  dim3(unsigned width = 1) : x(width) {}
  unsigned x;
};

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <typename Vector>
void __stwb(Vector* address, Vector value) {
  *address = value;
}

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

inline dim3 threadIdx;
inline dim3 blockIdx;

namespace stand_in {

void block_barrier();
std::uint64_t shuffle_xor(unsigned mask, std::uint64_t value, int distance);

/// Fails if any word of a kernel's argument points into the host's memory.
void inspect_argument(const void* argument, std::size_t bytes);

void launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

template <typename T>
void inspect(T argument) {
  static_assert(std::is_trivially_copyable_v<T>, "kernels get their arguments as bytes");
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
#endif
  inspect_argument(&argument, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

}  // namespace stand_in

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  (stand_in::inspect<Parameters>(arguments), ...);
  stand_in::launch(*config, reinterpret_cast<const void*>(kernel),
                   [=] { kernel(static_cast<Parameters>(arguments)...); });
  return cudaSuccess;
}

inline void __syncthreads() {
  stand_in::block_barrier();
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof(T));
  word = stand_in::shuffle_xor(mask, word, distance);
  std::memcpy(&value, &word, sizeof(T));
  return value;
}

/// Integers alone: sums of floats in no fixed order would differ from run to run.
template <typename T>
  requires std::is_unsigned_v<T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}

inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}

inline unsigned __float_as_uint(float value) {
  return std::bit_cast<unsigned>(value);
}

inline float rsqrtf(float x) {
  return 1 / std::sqrt(x);
}

// As on the GPU, with an error that grows with |x|. A macro, since glibc declares this name.
#define __expf(x) std::exp2((x) * 1.44269504F)

inline float __fdividef(float x, float y) {
  return std::abs(y) > 0x1p126F ? x * 0 : x * (1 / y);
}
