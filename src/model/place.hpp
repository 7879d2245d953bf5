#pragma once

#include "anygrid/model/setup.hpp"

namespace anygrid {

/// Where a parameter lies in its unit's flat buffers, the same for weights and gradients.
struct Place {
  Index offset = 0;
  Index rows = 0;
  Index cols = 0;

  bool exists() const { return rows > 0; }
  Tensor in(Tensor flat) const { return flat.matrix(rows, cols, offset); }
};

/// The place of one local slice of a parameter, together with those fused to it. A vector is one
/// row. It does not exist if the model has no such parameter.
inline Place find_place(const ModelSetup& setup, UnitId unit, Role role, Index local_slice = 0) {
  const ParameterTable& table = setup.layout.table();
  const std::vector<Piece> blocks = setup.layout.unit(unit, setup.point.tp).blocks;
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    const Parameter& parameter = table[block->parameter];
    if (parameter.role != role || local_slice-- > 0) continue;
    Place place{block->offset, block->box.rows.size(), block->box.cols.size()};
    for (++block; block != blocks.end() && table[block->parameter].fused; ++block)
      place.rows += block->box.rows.size();
    if (parameter.is_vector) std::swap(place.rows, place.cols);
    return place;
  }
  return {};
}

}  // namespace anygrid
