#include "transpose.hpp"

namespace anygrid::cpu {

[[gnu::noinline]] void transpose(float* to, Index to_stride, const float* from, Index from_stride,
                                 Index rows, Index cols) {
  if (rows < kLanes || cols < kLanes) {
    for (Index row = 0; row < rows; ++row)
      for (Index col = 0; col < cols; ++col)
        to[col * to_stride + row] = from[row * from_stride + col];
    return;
  }
  // The last square of a row or column may overlap the one before.
  for (Index down = 0; down < rows; down += kLanes) {
    const Index row = std::min(down, rows - kLanes);
    for (Index across = 0; across < cols; across += kLanes) {
      const Index col = std::min(across, cols - kLanes);
      Square square;
      load_transposed(square, from + row * from_stride + col, from_stride);
#pragma GCC unroll 16
      for (Index at = 0; at < kLanes; ++at) store(to + (col + at) * to_stride + row, square[at]);
    }
  }
}

}  // namespace anygrid::cpu
