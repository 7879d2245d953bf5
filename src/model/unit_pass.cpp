#include "unit_pass.hpp"

namespace anygrid {

UnitOffsets::UnitOffsets(const ModelSetup& setup, UnitId unit) {
  const UnitLayout layout = setup.layout.unit_at(unit, setup.point);
  std::size_t role = 0;
  for (const Piece& piece : layout.blocks) {
    const Parameter& parameter = setup.layout.table()[piece.parameter];
    if (!parameter.fused) {
      role = static_cast<std::size_t>(parameter.role);
      by_role_.resize(std::max(by_role_.size(), role + 1));
      by_role_[role].push_back(parameter.is_vector
                                   ? Matrix{piece.offset, 1, 0}
                                   : Matrix{piece.offset, 0, piece.box.cols.size()});
    }
    Matrix& matrix = by_role_[role].back();
    (parameter.is_vector ? matrix.cols : matrix.rows) += piece.box.rows.size();
  }
}

void UnitPass::column_linear(Tensor y, Tensor x, Tensor weight, Tensor bias) const {
  const auto product = [&](Range tokens) {
    linear(y.row_range(tokens), x.row_range(tokens), weight);
  };
  tp.multiply_gathered(x.rows, std::cref(product));
  add_bias(y, bias);
}

void UnitPass::row_linear(Tensor y, const LayerActivations& saved, Tensor SliceActivations::* x,
                          Role weight, Role bias) const {
  const auto product = [&](Range tokens) {
    for (Index slice = 0; slice < slices(); ++slice) {
      linear(tp.partial(y, slice).row_range(tokens), (saved.slices[slice].*x).row_range(tokens),
             weights(weight, slice));
    }
  };
  add_bias(tp.multiply_and_sum(y, std::cref(product)), weights(bias));
}

}  // namespace anygrid
