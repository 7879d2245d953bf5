#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "anygrid/core/tensor.hpp"

/// How kernels read and write: a thread moves a pack of neighbouring elements of one row.
///
/// A whole, aligned pack moves in 16-byte accesses and any other element by element. Which thread
/// computes what is the same either way, so no result depends on an address.
namespace anygrid::cuda {

inline constexpr int kPack = 8;

/// The bits of a bf16 value.
using Bf16 = std::uint16_t;

template <int kCount>
struct Floats {
  float at[kCount];
};

/// Elements as they lie in memory. They are converted only where they are used, so that a thread's
/// several loads are in flight at once.
template <typename T, int kCount = kPack>
struct Pack {
  static constexpr int kWords = kCount * sizeof(T) / 4;
  static constexpr int kAlignment = kWords < 4 ? 8 : 16;
  static_assert(kWords == 2 || kWords % 4 == 0);

  unsigned words[kWords];

  __device__ float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[i]);
    } else {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16U : words[i / 2] & 0xffff0000U);
    }
  }

  static __device__ bool is_whole(const T* address, Index count) {
    return count >= kCount && reinterpret_cast<std::uintptr_t>(address) % kAlignment == 0;
  }

  static __device__ Pack rounded(const Floats<kCount>& values) {
    Pack pack;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if constexpr (sizeof(T) == 4) {
        pack.words[w] = __float_as_uint(values.at[w]);
      } else {
        const __nv_bfloat162_raw pair =
            __floats2bfloat162_rn(values.at[2 * w], values.at[2 * w + 1]);
        pack.words[w] = pair.x | static_cast<unsigned>(pair.y) << 16U;
      }
    }
    return pack;
  }

  /// Reads at most `count` elements; the others are zero.
  static __device__ Pack load(const T* address, Index count) {
    Pack pack{};
    if (!is_whole(address, count)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < count) pack.set(i, address[i]);
      }
    } else if constexpr (kWords == 2) {
      const uint2 vector = *reinterpret_cast<const uint2*>(address);
      pack.words[0] = vector.x;
      pack.words[1] = vector.y;
    } else {
#pragma unroll
      for (int w = 0; w < kWords; w += 4) {
        const uint4 vector = reinterpret_cast<const uint4*>(address)[w / 4];
        pack.words[w] = vector.x;
        pack.words[w + 1] = vector.y;
        pack.words[w + 2] = vector.z;
        pack.words[w + 3] = vector.w;
      }
    }
    return pack;
  }

  /// Writes at most `count` elements. __stwb is an ordinary store, but one that stays whole: nvcc
  /// splits a plain assignment here into four stores of 4 bytes.
  __device__ void store(T* address, Index count) const {
    if (!is_whole(address, count)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < count) address[i] = get(i);
      }
    } else if constexpr (kWords == 2) {
      __stwb(reinterpret_cast<uint2*>(address), uint2{words[0], words[1]});
    } else {
#pragma unroll
      for (int w = 0; w < kWords; w += 4) {
        __stwb(reinterpret_cast<uint4*>(address) + w / 4,
               uint4{words[w], words[w + 1], words[w + 2], words[w + 3]});
      }
    }
  }

 private:
  __device__ T get(int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[i]);
    } else {
      return static_cast<Bf16>(words[i / 2] >> (i % 2 * 16));
    }
  }

  __device__ void set(int i, T element) {
    if constexpr (sizeof(T) == 4) {
      words[i] = __float_as_uint(element);
    } else {
      words[i / 2] |= static_cast<unsigned>(element) << (i % 2 * 16);
    }
  }
};

/// The values of `element(i)` for each place i of a pack.
template <int kCount = kPack, typename Element>
__device__ Floats<kCount> each(const Element& element) {
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.at[i] = element(i);
  return values;
}

/// A Tensor of float or Bf16, as a kernel takes it. Packs end where the row does.
template <typename T>
struct Matrix {
  T* data;
  Index rows;
  Index cols;
  Index stride;

  template <int kCount = kPack>
  __device__ Pack<T, kCount> load(Index row, Index col) const {
    return Pack<T, kCount>::load(data + row * stride + col, cols - col);
  }

  template <int kCount>
  __device__ void store(Index row, Index col, const Pack<T, kCount>& pack) const {
    pack.store(data + row * stride + col, cols - col);
  }

  template <int kCount>
  __device__ void store(Index row, Index col, const Floats<kCount>& values) const {
    store(row, col, Pack<T, kCount>::rounded(values));
  }

  /// Stores `element(i)` at each place i of a pack.
  template <typename Element>
  __device__ void fill(Index row, Index col, const Element& element) const {
    store(row, col, each(element));
  }

  /// `count` elements of one row, as a matrix of their own.
  __device__ Matrix piece(Index row, Index col, Index count) const {
    return {data + row * stride + col, 1, count, count};
  }
};

template <typename T>
Matrix<T> matrix_of(Tensor tensor) {
  return {tensor.as<T>(), tensor.rows, tensor.cols, tensor.stride};
}

}  // namespace anygrid::cuda
