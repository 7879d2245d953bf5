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

template <Index Rows>
[[gnu::noinline]] void multiply_rows(const Tile& tile) {
  const Index row_step = tile.a.row_step;
  const Index stride = tile.out_stride;
  const float* panel = tile.b.data;
  for (Index first = 0; first < tile.cols; first += kPanel, panel += tile.b.panel_step) {
    float* const out = tile.out + first;
    Floats sums[Rows][kPanelVectors] = {};
    const auto for_sums = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (Index row = 0; row < Rows; ++row)
#pragma GCC unroll 4
        for (Index v = 0; v < kPanelVectors; ++v) body(row, v * kLanes, sums[row][v]);
    };

    if (tile.ahead != nullptr) {
      for (Index row = 0; row < Rows; ++row) __builtin_prefetch(out + row * stride + kPanel - 1);
      tile.ahead->step();
    }
    const float* a = tile.a.data;
    const float* b = panel;
#pragma GCC unroll 4
    for (Index left = tile.depth; left > 0; --left) {
      for (Index col = 0; col < kPanel; col += kLineFloats) __builtin_prefetch(b + kAhead + col);
      for_sums([&](Index row, Index col, Floats& sum) {
        sum = fma(splat(a[row * row_step]), load(b + col), sum);
      });
      a += tile.a.col_step;
      b += tile.b.row_step;
    }

    if (first + kPanel > tile.cols) {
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
  if (rows == Rows) return multiply_rows<Rows>(tile);
  if constexpr (Rows > 1) multiply_up_to<Rows - 1>(rows, tile);
}

void transpose_4x4(float* to, Index to_stride, const float* from, Index from_stride) {
  using Four = float __attribute__((vector_size(16)));
  const auto a = load<Four>(from);
  const auto b = load<Four>(from + from_stride);
  const auto c = load<Four>(from + 2 * from_stride);
  const auto d = load<Four>(from + 3 * from_stride);
  const Four ab_low{a[0], b[0], a[1], b[1]};
  const Four ab_high{a[2], b[2], a[3], b[3]};
  const Four cd_low{c[0], d[0], c[1], d[1]};
  const Four cd_high{c[2], d[2], c[3], d[3]};
  store(to, Four{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
  store(to + to_stride, Four{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
  store(to + 2 * to_stride, Four{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
  store(to + 3 * to_stride, Four{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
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

void transpose(float* to, Index to_stride, const float* from, Index from_stride, Index rows,
               Index cols) {
  const Index whole_rows = rows / 4 * 4;
  const Index whole_cols = cols / 4 * 4;
  for (Index row = 0; row < whole_rows; row += 4)
    for (Index col = 0; col < whole_cols; col += 4)
      transpose_4x4(to + col * to_stride + row, to_stride, from + row * from_stride + col,
                    from_stride);
  for (Index row = whole_cols < cols ? 0 : whole_rows; row < rows; ++row)
    for (Index col = row < whole_rows ? whole_cols : 0; col < cols; ++col)
      to[col * to_stride + row] = from[row * from_stride + col];
}

}  // namespace anygrid::cpu
