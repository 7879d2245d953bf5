#include "expert_rehearsal.hpp"

#include <set>

#include "../expert_tiles.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid::cuda {
namespace {

/// Zeros with room for float32, to be viewed in any shape and type.
class Prop {
 public:
  Prop(Backend& gpu, Index elements) : memory_(gpu.allocate(elements * size_of(DType::f32))) {
    if (memory_) return;
    throw RunError("no memory is left to prepare the experts' products, which takes {}; raise --tp",
                   format_bytes(elements * size_of(DType::f32)));
  }

  Tensor as(DType dtype, Index rows, Index cols) const {
    return {memory_.get(), dtype, rows, cols, cols};
  }

 private:
  Allocation memory_;
};

void rehearse_linear(Backend& gpu, Tensor y, Tensor x, const Prop& weights) {
  const Tensor weight = weights.as(x.dtype, y.cols, x.cols);
  gpu.matmul(y, x, transposed(weight), Write::replace);
  gpu.matmul(x, y, weight, Write::replace);
  for (const Write write : {Write::replace, Write::add})
    gpu.matmul(weights.as(DType::f32, y.cols, x.cols), transposed(y), x, write);
}

void rehearse_width(Backend& gpu, const StepShape& shape, Index width) {
  const ExpertTiles tiles(Device::cuda, shape.tokens);
  const Prop weights(gpu, 2 * width * shape.hidden);
  const Prop outer(gpu, tiles.rows * shape.hidden);
  const Prop wide(gpu, tiles.rows * 2 * width);
  const Prop narrow(gpu, tiles.rows * width);
  for (Index rows = tiles.granule; rows <= tiles.rows; rows += tiles.granule) {
    const Tensor x = outer.as(shape.dtype, rows, shape.hidden);
    const Tensor gate_up = wide.as(shape.dtype, rows, 2 * width);
    const Tensor gated = narrow.as(shape.dtype, rows, width);
    rehearse_linear(gpu, gate_up, x, weights);
    rehearse_linear(gpu, x, gated, weights);
    gpu.swiglu(gated, gate_up);
    gpu.swiglu_backward(gate_up, gated);
    gpu.dot_rows(outer.as(DType::f32, rows, 1), gated, gated);
  }
  gpu.synchronize();
}

}  // namespace

void rehearse_experts(Backend& gpu, const StepShape& shape) {
  for (const Index width : std::set(shape.expert_widths.begin(), shape.expert_widths.end())) {
    if (width > 0) rehearse_width(gpu, shape, width);
  }
}

}  // namespace anygrid::cuda
