#pragma once

#include "anygrid/backend/backend.hpp"

namespace anygrid {

/// How the rows of one expert are cut into products, in micro-batches of up to `tokens`. A GPU
/// plans each shape of product in advance, so it has few.
struct ExpertTiles {
  ExpertTiles(Device device, Index tokens)
      : granule(device == Device::cuda ? 64 : 1),
        rows(device == Device::cuda ? std::min<Index>(padded(tokens), 1024) : tokens) {}

  /// With the rows of zeros that fill its last tile.
  Index padded(Index count) const { return round_up(count, granule); }

  Index granule;
  Index rows;  ///< Of every tile but the last.
};

}  // namespace anygrid
