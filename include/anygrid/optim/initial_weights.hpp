#pragma once

#include "anygrid/backend/backend.hpp"
#include "anygrid/config/config.hpp"
#include "anygrid/layout/state.hpp"

namespace anygrid {

/// Fills this rank's shards of the weights. A value depends on the seed, its parameter's name and
/// its global index, so every grid starts from the same model.
void draw_initial_weights(const Config& config, const ParameterTable& table, const RankState& state,
                          Backend& backend, int threads);

}  // namespace anygrid
