#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "kernels.hpp"
#include "packs.cuh"

/// How kernels are started, and how their threads divide the work and combine results.
namespace anygrid::cuda {

inline constexpr int kThreads = 256;
inline constexpr int kWarp = 32;

/// Runs `blocks` blocks of kThreads threads; none is fine.
template <typename... Parameters, typename... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), Index blocks,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int>::max()) check(cudaErrorInvalidConfiguration, "a kernel");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = queue.stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel");
}

/// Calls `action` with a value of the tensor's element type, float or Bf16.
template <typename Action>
void with_type(Tensor tensor, const Action& action) {
  if (tensor.dtype == DType::bf16) {
    action(Bf16{});
  } else {
    action(float{});
  }
}

/// Calls `action` with both tensors as Matrix.
template <typename Action>
void with_matrices(Tensor a, Tensor b, const Action& action) {
  with_type(a, [&]<typename A>(A) {
    with_type(b, [&]<typename B>(B) { action(matrix_of<A>(a), matrix_of<B>(b)); });
  });
}

inline __device__ Index thread_number() {
  return static_cast<Index>(blockIdx.x) * kThreads + threadIdx.x;
}

// One thread for each pack of a matrix
// -------------------------------------------------------------

inline Index blocks_for_packs(Index rows, Index cols, int pack = kPack) {
  return ceil_div(rows * ceil_div(cols, pack), kThreads);
}

struct Cell {
  Index row;
  Index col;
};

/// Where this thread's pack starts. The last block's spare threads get rows beyond the end.
inline __device__ Cell my_cell(Index cols, int pack = kPack) {
  const Index packs = ceil_div(cols, pack);
  const Index row = thread_number() / packs;
  return {row, (thread_number() - row * packs) * pack};
}

// One team of threads for each row
// -----------------------------------------------------------------

/// Neighbouring threads of a block that share a row, taking its packs in turn. All threads of the
/// block must reach each reduction, also those without work.
struct Team {
  int size;  ///< A power of two.

  static Team for_row(Index cols) {
    const Index packs = std::clamp<Index>(ceil_div(cols, kPack), 1, kThreads);
    return {static_cast<int>(std::bit_ceil(static_cast<unsigned>(packs)))};
  }

  Index per_block() const { return kThreads / size; }
  Index blocks_for(Index teams) const { return ceil_div(teams, per_block()); }

  __device__ int member() const { return static_cast<int>(threadIdx.x) & (size - 1); }
  __device__ Index number() const {
    return static_cast<Index>(blockIdx.x) * (kThreads / size) + threadIdx.x / size;
  }
  __device__ Index first_col() const { return member() * kPack; }
  __device__ Index step() const { return size * kPack; }

  /// Combines the members' values in a fixed order; all get the same result.
  template <typename T, typename Combine>
  __device__ T reduce(T value, const Combine& combine) const {
    for (int distance = 1; distance < size && distance < kWarp; distance *= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (size <= kWarp) return value;
    __shared__ T of_warp[kThreads / kWarp];
    __syncthreads();  // The previous reduction has been read.
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    const unsigned first = (threadIdx.x - member()) / kWarp;
    value = of_warp[first];
    for (int warp = 1; warp < size / kWarp; ++warp) value = combine(value, of_warp[first + warp]);
    return value;
  }

  template <typename T>
  __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }
};

/// The maximum of some values and the sum of their exp(value - maximum), gathered in one pass.
struct ExpSum {
  float maximum = -INFINITY;
  float sum = 0;

  /// Places of the pack that do not count hold -infinity.
  __device__ void add(const Floats<kPack>& values) {
    float highest = maximum;
#pragma unroll
    for (const float value : values.at) highest = fmaxf(highest, value);
    raise_to(highest);
#pragma unroll
    for (const float value : values.at) sum += __expf(value - base());
  }

  __device__ void share_within(const Team& team) {
    raise_to(team.reduce(maximum, [](float a, float b) { return fmaxf(a, b); }));
    sum = team.sum(sum);
  }

 private:
  /// Keeps infinity - infinity out of the exponent until a value has counted.
  __device__ float base() const { return maximum == -INFINITY ? 0 : maximum; }

  __device__ void raise_to(float highest) {
    const float previous = maximum;
    maximum = highest;
    sum *= __expf(previous - base());
  }
};

}  // namespace anygrid::cuda
