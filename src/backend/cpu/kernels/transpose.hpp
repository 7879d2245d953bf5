#pragma once

#include <utility>

#include "simd.hpp"

namespace anygrid::cpu {

/// kLanes rows of a matrix, each as wide as a vector.
using Square = Floats[kLanes];

/// The given lanes of `a` followed by `b`. GCC 11 lacks Clang's name for this.
template <std::size_t... Lane>
[[gnu::always_inline]] inline Floats shuffle(Floats a, Floats b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, Ints{Lane...});
#endif
}

/// Exchanges the odd runs of `Run` lanes in `a` with the even ones in `b`.
template <std::size_t Run, std::size_t... Lane>
[[gnu::always_inline]] inline void exchange_runs(Floats& a, Floats& b,
                                                 std::index_sequence<Lane...> /*lanes*/) {
  const Floats even = shuffle<((Lane & Run) == 0 ? Lane : kLanes + Lane - Run)...>(a, b);
  b = shuffle<((Lane & Run) == 0 ? Lane + Run : kLanes + Lane)...>(a, b);
  a = even;
}

/// Exchanges two quarters of the square, then of each quarter, and so on, all in registers.
template <std::size_t Run = kLanes / 2>
[[gnu::always_inline]] inline void transpose(Square& rows) {
#pragma GCC unroll 16
  for (std::size_t row = 0; row < kLanes; ++row) {
    if ((row & Run) == 0)
      exchange_runs<Run>(rows[row], rows[row + Run], std::make_index_sequence<kLanes>());
  }
  if constexpr (Run > 1) transpose<Run / 2>(rows);
}

[[gnu::always_inline]] inline void load_transposed(Square& square, const float* from,
                                                   Index stride) {
#pragma GCC unroll 16
  for (Index row = 0; row < kLanes; ++row) square[row] = load(from + row * stride);
  transpose(square);
}

/// to [cols, rows] = from [rows, cols]
void transpose(float* to, Index to_stride, const float* from, Index from_stride, Index rows,
               Index cols);

}  // namespace anygrid::cpu
