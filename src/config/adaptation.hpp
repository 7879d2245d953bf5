#pragma once

#include <algorithm>

#include "anygrid/config/model_config.hpp"

namespace anygrid {

/// `wanted`, with the changes undone that a new run may make to `trained`: another RoPE, other
/// windows and a larger vocabulary. If the result is still another model, the weights do not fit.
inline ModelConfig without_adaptation(ModelConfig wanted, const ModelConfig& trained) {
  wanted.rope_theta = trained.rope_theta;
  wanted.rope_scaling = trained.rope_scaling;
  if (wanted.layers == trained.layers) wanted.windows = trained.windows;
  wanted.vocabulary = std::min(wanted.vocabulary, trained.vocabulary);
  return wanted;
}

}  // namespace anygrid
