#pragma once

#include "anygrid/config/config.hpp"

namespace anygrid {

/// The chunks that each of `pp` stages runs. A single stage has nothing to interleave.
inline int virtual_stages(const Config& config, int pp) {
  return pp == 1 ? 1 : config.parallelism.virtual_stages;
}

}  // namespace anygrid
