#pragma once

#include <vector>

#include "anygrid/model/buffers.hpp"
#include "anygrid/model/units.hpp"
#include "context_parallel.hpp"
#include "tensor_parallel.hpp"

namespace anygrid {

/// Where the parameters of one unit lie in this rank's flat buffer, for weights and gradients
/// alike.
class UnitOffsets {
 public:
  UnitOffsets(const ModelSetup& setup, UnitId unit);

  /// One local slice of a parameter, together with those fused to it. A vector is one row. The
  /// result is empty if the unit has no such parameter. In a unit of experts, `slice` counts all of
  /// this rank's experts for each slice.
  Tensor view(Tensor flat, Role role, Index slice) const {
    const auto index = static_cast<std::size_t>(role);
    if (index >= by_role_.size() || by_role_[index].empty()) return {};
    const Matrix& matrix = by_role_[index][slice];
    return flat.matrix(matrix.rows, matrix.cols, matrix.offset);
  }

 private:
  struct Matrix {
    Index offset = 0;
    Index rows = 0;
    Index cols = 0;
  };

  std::vector<std::vector<Matrix>> by_role_;  ///< Then by local slice.
};

/// A unit's weights, or their gradients, by role.
struct UnitTensors {
  const UnitOffsets& offsets;
  Tensor flat;

  Tensor operator()(Role role, Index slice = 0) const { return offsets.view(flat, role, slice); }
};

/// The unit with a layer's routed experts.
struct RoutedExperts {
  const UnitOffsets* offsets = nullptr;
  Tensor weights;
  Gradient gradient;
};

struct Experts;

/// What one unit works with in one pass over a micro-batch of T tokens.
struct UnitPass {
  const ModelSetup& setup;
  Backend& backend;
  TensorParallel& tp;
  ContextParallel& cp;
  const ModelScratch& scratch;
  const MicroBatch& batch;
  const ChunkActivations& chunk;
  UnitTensors weights;
  UnitTensors gradients;  ///< Without data, except in a backward pass.
  Write write;            ///< How to write `gradients`.
  Experts* experts;       ///< Null in a dense model.
  RoutedExperts routed;

  /// Slices are counted from this rank's first.
  Index slices() const { return setup.slices().size(); }

  /// The part of a [T, n] buffer that this micro-batch fills.
  Tensor rows(Tensor buffer) const { return buffer.first_rows(batch.size()); }

  /// The same for a buffer that has only this rank's rows of the residual stream.
  Tensor own_rows(Tensor buffer) const { return tp.own_rows(buffer, batch.size()); }

  /// This rank's rows of the residual stream, before the chunk's layer number `at`.
  Tensor residual(Index at) const { return own_rows(chunk.residuals[at]); }
  Tensor last_residual() const { return own_rows(chunk.residuals.back()); }

  Norm norm(Tensor weight) const {
    return {weight, static_cast<float>(setup.model().norm_epsilon)};
  }

  /// y = x weight^T
  void linear(Tensor y, Tensor x, Tensor weight) const {
    backend.matmul(y, x, transposed(weight), Write::replace);
  }

  /// Here and below, an empty bias is none.
  void add_bias(Tensor y, Tensor bias) const {
    if (!bias.empty()) backend.add_bias(y, bias);
  }

  /// A block's first linear layer, of which a slice has some outputs. It waits for the rows of x.
  void column_linear(Tensor y, Tensor x, Tensor weight, Tensor bias) const;

  /// A block's last, of which each slice has the inputs `x`. Writes this rank's rows of y.
  void row_linear(Tensor y, const LayerActivations& saved, Tensor SliceActivations::* x,
                  Role weight, Role bias) const;

  // The gradients of a linear layer's input, weight and bias.
  void input_gradient(Tensor dx, Tensor dy, Tensor weight) const {
    backend.matmul(dx, dy, weight, Write::replace);
  }
  void weight_gradient(Tensor dweight, Tensor dy, Tensor x) const {
    backend.matmul(dweight, transposed(dy), x, write);
  }
  void bias_gradient(Tensor dbias, Tensor dy) const {
    if (!dbias.empty()) backend.fold(dbias, dy, write);
  }

  /// RMSNorm of this rank's rows `x`, gathered into `whole` [T, hidden].
  void normalise(Tensor whole, Tensor x, Role weight) const {
    backend.rms_norm(tp.own(whole), x, norm(weights(weight)));
    tp.gather(whole);
  }

  /// Its backward pass, over this rank's rows.
  void normalise_backward(Tensor dx, Write write_dx, Tensor dy, Tensor x, Role weight) const {
    tp.norm_backward(dx, write_dx, gradients(weight), write, dy, x, norm(weights(weight)));
  }
};

/// One for each of this rank's pairs of a cut sequence, or just one.
using UnitPasses = std::span<const UnitPass>;

}  // namespace anygrid
