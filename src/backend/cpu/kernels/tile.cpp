#include "tile.hpp"

namespace anygrid::cpu {
namespace {

/// How far ahead a packed panel is fetched from the level-2 cache.
constexpr Index kAhead = 8 * kPanel;

[[gnu::noinline]] void write_ragged(const Tile& tile, Index rows, Index first, const float* sums) {
  for (Index row = 0; row < rows; ++row, sums += kPanel) {
    float* out = tile.out + row * tile.out_stride + first;
    for (Index col = 0; col < tile.cols - first; ++col)
      out[col] = tile.write == Write::add ? out[col] + sums[col] : sums[col];
  }
}

/// Takes the first `Vectors` of each panel, for the given columns.
template <Index Rows, Index Vectors>
[[gnu::noinline]] void multiply_rows(const Tile& tile, Range cols) {
  constexpr Index kWidth = Vectors * kLanes;
  const Index row_step = tile.a.row_step;
  const Index a_step = tile.a.col_step;
  const Index b_step = tile.b.row_step;
  const Index stride = tile.out_stride;
  const float* panel = tile.b.data + cols.begin / kPanel * tile.b.panel_step;
  for (Index first = cols.begin; first < cols.end; first += kPanel, panel += tile.b.panel_step) {
    float* const out = tile.out + first;
    Floats sums[Rows][Vectors] = {};
    const auto for_sums = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (Index row = 0; row < Rows; ++row)
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v) body(row, v * kLanes, sums[row][v]);
    };

    if (tile.ahead != nullptr) {
      for (Index row = 0; row < Rows; ++row) __builtin_prefetch(out + row * stride + kWidth - 1);
      tile.ahead->step();
    }
    const float* a = tile.a.data;
    const float* b = panel;
#pragma GCC unroll 4
    for (Index left = tile.depth; left > 0; --left) {
      for (Index col = 0; col < kWidth; col += kLineFloats) __builtin_prefetch(b + kAhead + col);
      for_sums([&](Index row, Index col, Floats& sum) {
        sum = fma(splat(a[row * row_step]), load(b + col), sum);
      });
      a += a_step;
      b += b_step;
    }

    if (first + kWidth > tile.cols) {
      float spilled[Rows * kPanel];
      for_sums([&](Index row, Index col, Floats sum) { store(spilled + row * kPanel + col, sum); });
      return write_ragged(tile, Rows, first, spilled);
    }
    if (tile.write == Write::add)
      for_sums([&](Index row, Index col, Floats& sum) { sum += load(out + row * stride + col); });
    for_sums([&](Index row, Index col, Floats sum) { store(out + row * stride + col, sum); });
  }
}

template <Index Rows = kTileRows>
void multiply_up_to(Index rows, const Tile& tile) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_up_to<Rows - 1>(rows, tile);
  }
  // A last panel that is at most half full takes half the arithmetic.
  const Index wide = std::min(tile.cols, (tile.cols + kHalfPanel - 1) / kPanel * kPanel);
  if (wide > 0) multiply_rows<Rows, kPanelVectors>(tile, {0, wide});
  if (wide < tile.cols) multiply_rows<Rows, kPanelVectors / 2>(tile, {wide, tile.cols});
}

}  // namespace

void multiply_tile(Index rows, const Tile& tile) {
  multiply_up_to(rows, tile);
}

void multiply_panel(Index rows, Tile tile) {
  while (rows > 0) {
    const Index height = next_tile_rows(rows);
    multiply_up_to(height, tile);
    tile.out += height * tile.out_stride;
    tile.a = tile.a.from(height, 0);
    rows -= height;
  }
}

}  // namespace anygrid::cpu
