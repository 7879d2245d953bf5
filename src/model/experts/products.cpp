#include "products.hpp"

namespace anygrid {

/// Some rows of one expert, in one slice.
struct ExpertProducts::Tile {
  /// The weights, or their gradients.
  struct Parameters {
    Parameters(const UnitTensors& unit, Index matrix)
        : gate_up(unit(Role::gate, matrix)), down(unit(Role::down, matrix)) {}
    Tensor gate_up;  ///< [2 width, hidden]
    Tensor down;     ///< [hidden, width]
  };

  Parameters w;
  Parameters dw;
  Write write;
  Tensor x = {};
  Tensor dy = {};
  Tensor result = {};
  Tensor dots = {};
  Tensor kept = {};

  Tensor in(const Tensor& scratch, Index widths) const {
    return scratch.matrix(x.rows, widths * w.down.cols);
  }
};

void ExpertProducts::run(Pass pass, const ExpertTask& task, const LayerActivations& saved) const {
  const Index experts = std::ssize(task.rows);
  for (Index slice = 0; slice < std::ssize(saved.slices); ++slice) {
    const Tensor kept = task.kept == nullptr ? Tensor{} : saved.slices[slice].*task.kept;
    Range rows;
    for (Index expert = 0; expert < experts; ++expert) {
      rows = {rows.end, rows.end + task.rows[expert]};
      if (!task.experts.contains(expert)) continue;
      const Index matrix = slice * experts + expert;
      Tile tile{{task.weights, matrix}, {task.gradients, matrix}, task.write};
      for (Index first = rows.begin; first < rows.end; first += tiles_.rows) {
        const Range some = intersect(rows, {first, first + tiles_.rows});
        const Range placed = some.shifted(task.first_row);
        tile.x = task.buffers.x.row_range(placed);
        tile.dy = task.buffers.dy.row_range(placed);
        tile.result = task.buffers.results[slice].row_range(placed);
        tile.dots = task.buffers.dots[slice].row_range(placed);
        tile.kept = kept.row_range(some);
        pass == Pass::forward ? forward(tile) : backward(tile);
        tile.write = Write::add;
      }
      if (pass == Pass::forward || tile.write == Write::add) continue;
      backend_.zero(tile.dw.gate_up);
      backend_.zero(tile.dw.down);
    }
  }
}

void ExpertProducts::forward(const Tile& tile) const {
  const Tensor gate_up = tile.kept.empty() ? tile.in(buffers_.gate_up, 2) : tile.kept;
  const Tensor gated = tile.in(buffers_.gated, 1);
  backend_.matmul(gate_up, tile.x, transposed(tile.w.gate_up), Write::replace);
  backend_.swiglu(gated, gate_up);
  backend_.matmul(tile.result, gated, transposed(tile.w.down), Write::replace);
}

void ExpertProducts::backward(const Tile& tile) const {
  const Tensor gate_up = tile.kept.empty() ? tile.in(buffers_.gate_up, 2) : tile.kept;
  const Tensor gated = tile.in(buffers_.gated, 1);
  const Tensor dgated = tile.in(buffers_.dgated, 1);
  if (tile.kept.empty())
    backend_.matmul(gate_up, tile.x, transposed(tile.w.gate_up), Write::replace);
  backend_.swiglu(gated, gate_up);
  backend_.matmul(tile.dw.down, transposed(tile.dy), gated, tile.write);
  backend_.matmul(dgated, tile.dy, tile.w.down, Write::replace);
  backend_.dot_rows(tile.dots, dgated, gated);  // This equals dy . y, so y need not be kept.
  backend_.swiglu_backward(gate_up, dgated);
  backend_.matmul(tile.result, gate_up, tile.w.gate_up, Write::replace);
  backend_.matmul(tile.dw.gate_up, transposed(gate_up), tile.x, tile.write);
}

}  // namespace anygrid
