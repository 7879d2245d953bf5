#pragma once

#include <vector>

#include "anygrid/config/model_config.hpp"

namespace anygrid {

/// The table for Backend::rope, [length, head_dim]: each position's cosines, then its sines.
std::vector<float> rope_angles(const ModelConfig& model, Index length);

}  // namespace anygrid
