#include "product.hpp"

#if defined(ANYGRID_BLAS_EIGEN)
#include "eigen_product.hpp"
#elif defined(ANYGRID_BLAS)
#include <cblas.h>
#endif

#include "../sizes.hpp"
#include "threads.hpp"
#include "tile.hpp"
#include "transpose.hpp"

namespace anygrid::cpu {
namespace {

/// Some rows and columns of a factor, as it takes part in the product.
Operand part_of(const Operand& factor, Range rows, Range cols) {
  if (factor.is_transposed) return transposed(factor.tensor.row_range(cols).col_range(rows));
  return factor.tensor.row_range(rows).col_range(cols);
}

void zero_rows(const Tensor& out) {
  for (Index row = 0; row < out.rows; ++row)
    std::memset(out.row<float>(row), 0, out.cols * sizeof(float));
}

/// How the output is cut for threads.
struct Cuts {
  Partition rows;
  Partition cols;
};

#ifdef ANYGRID_BLAS

/// A library's bits depend on the shape of each call, so the cuts depend on the shape alone.
Cuts cut_output(const Tensor& out, Index /*threads*/) {
  return {{out.rows, ceil_div(out.rows, 512)},
          {ceil_div(out.cols, kPadding), ceil_div(out.cols, 512), kPadding}};
}

void multiply_nonempty(const Tensor& out, const Operand& a, const Operand& b, Write write,
                       [[maybe_unused]] float* space) {
#ifdef ANYGRID_BLAS_EIGEN
  if (write == Write::replace) zero_rows(out);
  add_eigen_product(out, a, b, space);
#else
  const auto way = [](const Operand& x) { return x.is_transposed ? CblasTrans : CblasNoTrans; };
  const auto stride = [](const Tensor& x) { return std::max(x.stride, x.cols); };
  cblas_sgemm(CblasRowMajor, way(a), way(b), out.rows, out.cols, a.cols(), 1, a.tensor.as<float>(),
              stride(a.tensor), b.tensor.as<float>(), stride(b.tensor), write == Write::add ? 1 : 0,
              out.as<float>(), stride(out));
#endif
}

#else

/// One piece for each thread, as square as can be: each reads its rows of a and packs its
/// columns of b.
Cuts cut_output(const Tensor& out, Index threads) {
  const Index tiles = ceil_div(out.rows, kTileRows);
  const Index panels = ceil_div(out.cols, kPanel);
  const auto cost = [](const Cuts& cuts) {
    return (cuts.rows.largest() + 12) * (cuts.cols.largest() + 4);
  };
  Cuts best{{tiles, 1, kTileRows}, {panels, 1, kPanel}};
  for (Index across = 1; across <= std::min(threads, panels); ++across) {
    const Cuts cuts{{tiles, std::min(tiles, threads / across), kTileRows},
                    {panels, across, kPanel}};
    if (cost(cuts) < cost(best)) best = cuts;
  }
  return best;
}

/// Lays b out as panels [depth, kPanel], one after another, and pads the last with zeros.
void pack_panels(float* packed, const Operand& b) {
  const Index depth = b.rows();
  const Index cols = b.cols();
  const Index whole = cols / kPanel * kPanel;
  if (whole < cols) std::memset(packed + whole * depth, 0, depth * kPanel * sizeof(float));
  if (b.is_transposed) {
    for (Index col = 0; col < cols; col += kPanel)
      transpose(packed + col * depth, kPanel, b.tensor.row<float>(col), b.tensor.stride,
                std::min(kPanel, cols - col), depth);
    return;
  }
  // A few rows at a time, so that both the reads and the writes run along memory.
  for (Index first = 0; first < depth; first += 8) {
    const Index last = std::min(depth, first + 8);
    for (Index col = 0; col < whole; col += kPanel)
      for (Index k = first; k < last; ++k)
        copy_floats(packed + col * depth + k * kPanel, b.tensor.row<float>(k) + col, kPanel);
  }
  for (Index k = 0; whole < cols && k < depth; ++k)
    copy_floats(packed + whole * depth + k * kPanel, b.tensor.row<float>(k) + whole, cols - whole);
}

Scalars scalars_of(const Operand& a) {
  const Tensor& stored = a.tensor;
  return a.is_transposed ? Scalars{stored.as<float>(), 1, stored.stride}
                         : Scalars{stored.as<float>(), stored.stride, 1};
}

/// Gathers a transposed factor into tiles [depth, kTileRows], one after another.
void pack_tiles(float* packed, const Tensor& stored) {
  const Index whole = stored.cols / kTileRows * kTileRows;
  for (Index k = 0; k < stored.rows; ++k) {
    const float* from = stored.row<float>(k);
    float* to = packed + k * kTileRows;
    for (Index row = 0; row < whole; row += kTileRows)
      std::memcpy(to + row * stored.rows, from + row, kTileRows * sizeof(float));
    for (Index row = whole; row < stored.cols; ++row)
      to[whole * stored.rows + row - whole] = from[row];
  }
}

/// Whether to pack a transposed factor for `cols` columns of results. Short rows stay in cache
/// whichever way they lie, and rows that are whole pages apart compete for one cache set.
bool repays_packing(Index stride, Index cols) {
  return stride > 128 && cols > (stride % 1024 == 0 ? 64 : 256);
}

/// out = a b for a packed b. A few rows of `a` stay in the level-1 cache while b streams past from
/// level 2. What must be packed next is fetched meanwhile.
void multiply_packed(const Tensor& out, const Operand& a, float* space, Write write,
                     const Tensor& next_b) {
  const Index depth = a.cols();
  const Index tiles_in_strip = ceil_div(out.cols, kPanel) * (kStripRows / kTileRows);
  const bool packs_a = a.is_transposed && repays_packing(a.tensor.stride, out.cols);
  float* const packed_a = space + kPackedFloats;
  const Scalars stored_a = scalars_of(a);
  Prefetcher coming_b(next_b,
                      tiles_in_strip * (a.is_transposed ? 1 : ceil_div(out.rows, kStripRows)));
  Tile tile{nullptr, out.stride, stored_a, {space, kPanel, depth * kPanel}, out.cols, depth, write};
  for (Index first = 0; first < out.rows; first += kStripRows) {
    const Index end = std::min(first + kStripRows, out.rows);
    const bool fetches_a = a.is_transposed && end < out.rows;
    Prefetcher coming_a(
        fetches_a ? a.tensor.col_range({end, std::min(end + kStripRows, out.rows)}) : Tensor{},
        tiles_in_strip);
    tile.ahead = fetches_a ? &coming_a : &coming_b;
    if (packs_a) pack_tiles(packed_a, a.tensor.col_range({first, end}));
    for (Index row = first; row < end;) {
      const Index height = packs_a ? std::min(end - row, kTileRows) : next_tile_rows(end - row);
      tile.a =
          packs_a ? Scalars{packed_a + (row - first) * depth, 1, kTileRows} : stored_a.from(row, 0);
      tile.out = out.row<float>(row);
      multiply_tile(height, tile);
      row += height;
    }
  }
}

/// One row times a transposed factor, as in generation, reads each weight once. So nothing is
/// packed: squares of b [kLanes, depth] are transposed in registers, while `coming` is fetched.
Floats multiply_row(const float* a, const float* b, Index stride, Range depth,
                    const float*& coming) {
  Floats sums{};
  Index k = depth.begin;
  for (; k + kLanes <= depth.end; k += kLanes) {
    for (Index line = 0; line < kLanes * kLanes / kLineFloats; ++line, coming += kLineFloats)
      __builtin_prefetch(coming, 0, 2);
    Square square;
    load_transposed(square, b + k, stride);
#pragma GCC unroll 16
    for (Index at = 0; at < kLanes; ++at) sums = fma(splat(a[k + at]), square[at], sums);
  }
  for (; k < depth.end; ++k) {
    Floats column{};
    for (Index lane = 0; lane < kLanes; ++lane) column[lane] = b[lane * stride + k];
    sums = fma(splat(a[k]), column, sums);
  }
  return sums;
}

/// out [1, n] = a b^T, for b [n, depth] with whole vectors of rows.
void multiply_one_row(float* out, const float* a, const Tensor& b, const Partition& depths,
                      Write write) {
  for (Index col = 0; col < b.rows; col += kLanes) {
    const float* coming = b.row<float>(std::min(col + kLanes, b.rows - kLanes));
    for (Index part = 0; part < depths.parts; ++part) {
      const Floats sums = multiply_row(a, b.row<float>(col), b.stride,
                                       intersect(depths[part], {0, b.cols}), coming);
      store(out + col, part == 0 && write == Write::replace ? sums : sums + load(out + col));
    }
  }
}

/// The cuts along the depth round the sums, and depend on the depth alone. No other cut changes a
/// bit.
void multiply_nonempty(const Tensor& out, const Operand& a, const Operand& b, Write write,
                       float* space) {
  const bool b_is_one_panel = !b.is_transposed && b.cols() % kHalfPanel == 0 &&
                              b.tensor.stride <= kPanel && b.cols() <= b.tensor.stride;
  if (b_is_one_panel && a.cols() <= kMaxDepth) {
    return multiply_panel(out.rows, {out.as<float>(),
                                     out.stride,
                                     scalars_of(a),
                                     {b.tensor.as<float>(), b.tensor.stride},
                                     out.cols,
                                     a.cols(),
                                     write});
  }
  const Index lines = ceil_div(a.cols(), kLineFloats);
  const Partition depths{lines, ceil_div(a.cols(), kMaxDepth), kLineFloats};
  if (out.rows == 1 && out.cols >= kLanes && b.is_transposed && !a.is_transposed) {
    const Range whole{0, out.cols / kLanes * kLanes};
    multiply_one_row(out.as<float>(), a.tensor.as<float>(), b.tensor.row_range(whole), depths,
                     write);
    const Range rest{whole.end, out.cols};
    return multiply(out.col_range(rest), a, transposed(b.tensor.row_range(rest)), write, space);
  }
  const Index panels = ceil_div(out.cols, kPanel);
  const Index panels_that_fit = kPackedFloats / (depths.largest() * kPanel);
  const Partition widths{panels, ceil_div(panels, panels_that_fit), kPanel};
  const auto depth_of = [&](Index i) { return intersect(depths[i % depths.parts], {0, a.cols()}); };
  const auto cols_of = [&](Index i) { return intersect(widths[i / depths.parts], {0, out.cols}); };
  const Index blocks = depths.parts * widths.parts;
  for (Index i = 0; i < blocks; ++i) {
    const Range depth = depth_of(i);
    pack_panels(space, part_of(b, depth, cols_of(i)));
    const Tensor next_b =
        i + 1 < blocks ? part_of(b, depth_of(i + 1), cols_of(i + 1)).tensor : Tensor{};
    multiply_packed(out.col_range(cols_of(i)), part_of(a, {0, out.rows}, depth), space,
                    depth.begin == 0 ? write : Write::add, next_b);
  }
}

#endif

}  // namespace

void multiply(const Tensor& out, const Operand& a, const Operand& b, Write write, float* space) {
  if (out.empty()) return;
  if (a.cols() > 0) return multiply_nonempty(out, a, b, write, space);
  if (write == Write::replace) zero_rows(out);
}

void matmul(const Team& team, Tensor out, Operand a, Operand b, Write write) {
  if (out.empty()) return;
  const Range depth{0, a.cols()};
  const Index work = out.size() * depth.size() / 16 + b.tensor.size();
  const Cuts cuts = cut_output(out, useful_threads(team, work));
  for_tasks(team, cuts.rows.parts * cuts.cols.parts, work, [&](Index piece, float* space) {
    const Range rows = intersect(cuts.rows[piece / cuts.cols.parts], {0, out.rows});
    const Range cols = intersect(cuts.cols[piece % cuts.cols.parts], {0, out.cols});
    multiply(out.row_range(rows).col_range(cols), part_of(a, rows, depth), part_of(b, depth, cols),
             write, space);
  });
}

}  // namespace anygrid::cpu
