#pragma once

#include "anygrid/backend/backend.hpp"
#include "simd.hpp"

/// The innermost product, on which matmul, attention and the head are all built.
namespace anygrid::cpu {

/// A tile of results fills the vector registers: kTileRows by one panel of columns.
#if defined(__aarch64__)
inline constexpr Index kPanelVectors = 4;
#else
inline constexpr Index kPanelVectors = 2;
#endif
inline constexpr Index kPanel = kPanelVectors * kLanes;
inline constexpr Index kHalfPanel = kPanel / 2;
inline constexpr Index kTileRows = kLanes == 16 ? 8 : 6;

inline constexpr Index kLineFloats = 16;

/// A matrix that is read one number at a time, and so may lie either way round.
struct Scalars {
  const float* data;
  Index row_step;
  Index col_step;
  Scalars from(Index row, Index col) const {
    return {data + row * row_step + col * col_step, row_step, col_step};
  }
};

/// A matrix that is read in whole halves of panels, whatever its width.
struct Panels {
  const float* data;
  Index row_step;
  Index panel_step = kPanel;
};

/// Asks for a matrix's cache lines a few at a time, so that they arrive during other arithmetic.
class Prefetcher {
 public:
  Prefetcher(const Tensor& matrix, Index steps)
      : at_(matrix.as<float>()),
        end_(at_ + matrix.rows * matrix.stride),
        cols_(matrix.cols),
        stride_(matrix.stride),
        rows_(ceil_div(matrix.rows, steps)) {}

  void step() {
    for (Index row = 0; row < rows_ && at_ < end_; ++row, at_ += stride_)
      for (Index col = 0; col < cols_; col += kLineFloats) __builtin_prefetch(at_ + col, 0, 2);
  }

 private:
  const float* at_;
  const float* end_;
  Index cols_;
  Index stride_;
  Index rows_;
};

/// out [rows, cols] = a [rows, depth] b [depth, cols]. Each result is one chain
/// of multiply-adds in the order of `depth`, so it is the same wherever in a tile it falls.
struct Tile {
  float* out;
  Index out_stride;
  Scalars a;
  Panels b;
  Index cols;
  Index depth;
  Write write;
  Prefetcher* ahead = nullptr;
};

/// For at most kTileRows rows.
void multiply_tile(Index rows, const Tile& tile);

/// For any number of rows.
void multiply_panel(Index rows, Tile tile);

/// The height of the next tile. The last ones share their rows, as a low tile runs slowly.
inline Index next_tile_rows(Index rows_left) {
  const Index spare = round_up(rows_left, kTileRows) - rows_left;
  if (rows_left <= kTileRows) return rows_left;
  return kTileRows - (spare >= ceil_div(rows_left, kTileRows) ? 1 : 0);
}

}  // namespace anygrid::cpu
