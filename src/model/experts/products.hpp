#pragma once

#include "model/unit_pass.hpp"
#include "sizes.hpp"

namespace anygrid {

/// Consecutive experts of one unit, and the rows that one micro-batch has for them.
struct ExpertTask {
  const ExpertRows& buffers;
  Index first_row = 0;
  std::span<const std::int32_t> rows;  ///< By expert.
  Range experts;                       ///< Those of them that run now.
  UnitTensors weights;
  UnitTensors gradients;
  Write write = Write::replace;
  /// Where the forward pass leaves gate and up. If that is empty, the backward pass recomputes
  /// them.
  Tensor SliceActivations::* kept = nullptr;
};

/// The SwiGLU network of each expert on its own rows. A product never mixes rows of two
/// micro-batches, so its shape does not depend on the grid.
class ExpertProducts {
 public:
  ExpertProducts(const ModelSetup& setup, Backend& backend, const ExpertBuffers& buffers)
      : backend_(backend), buffers_(buffers), tiles_(setup.device, setup.tokens) {}

  /// The backward pass writes the gradients of all experts that run, with rows or without.
  void run(Pass pass, const ExpertTask& task, const LayerActivations& saved) const;

 private:
  struct Tile;

  void forward(const Tile& tile) const;
  void backward(const Tile& tile) const;

  Backend& backend_;
  const ExpertBuffers& buffers_;
  ExpertTiles tiles_;
};

}  // namespace anygrid
