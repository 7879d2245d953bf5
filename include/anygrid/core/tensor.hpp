#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "anygrid/core/range.hpp"

namespace anygrid {

enum class DType { f32, bf16, f64, i32, u64, byte };

constexpr Index size_of(DType dtype) {
  switch (dtype) {
    case DType::byte:
      return 1;
    case DType::bf16:
      return 2;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::f64:
    case DType::u64:
      return 8;
  }
  return 0;
}

/// A row-major matrix in host or device memory that someone else owns. A vector is one row.
/// While memory is only being planned, tensors have shapes but no data.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;  ///< Elements from one row to the next.

  Index size() const { return rows * cols; }
  Index bytes() const { return size() * size_of(dtype); }
  bool empty() const { return size() == 0; }
  bool contiguous() const { return rows <= 1 || stride == cols; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  template <typename T>
  T* row(Index index) const {
    return as<T>() + index * stride;
  }

  Tensor row_range(Range range) const {
    return at(range.begin * stride, range.size(), cols, stride);
  }
  Tensor col_range(Range range) const { return at(range.begin, rows, range.size(), stride); }
  Tensor first_rows(Index count) const { return row_range({0, count}); }

  /// Of a contiguous tensor: some of its elements, as a vector.
  Tensor elements(Range range) const { return at(range.begin, 1, range.size(), range.size()); }

  /// Of a contiguous tensor: its elements from `offset` on, as a contiguous matrix.
  Tensor matrix(Index new_rows, Index new_cols, Index offset = 0) const {
    return at(offset, new_rows, new_cols, new_cols);
  }

 private:
  Tensor at(Index offset, Index new_rows, Index new_cols, Index new_stride) const {
    std::byte* start = data == nullptr ? nullptr : data + offset * size_of(dtype);
    return {start, dtype, new_rows, new_cols, new_stride};
  }
};

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return DType::i32;
  else if constexpr (std::is_same_v<T, std::uint64_t>)
    return DType::u64;
  else if constexpr (std::is_same_v<T, std::uint16_t>)
    return DType::bf16;
  else {
    static_assert(sizeof(T) == 1);
    return DType::byte;
  }
}

/// A vector view of a host container.
template <typename Container>
Tensor view_of(Container& values) {
  using T = std::remove_cvref_t<decltype(*values.data())>;
  const auto count = static_cast<Index>(values.size());
  return {reinterpret_cast<std::byte*>(const_cast<T*>(values.data())), dtype_of<T>(), 1, count,
          count};
}

}  // namespace anygrid
