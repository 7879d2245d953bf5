#pragma once

#include "anygrid/backend/backend.hpp"

namespace anygrid::cuda {

/// Runs an expert's operations once for each size of tile. Which sizes a step meets depends on the
/// routing, and planning a product or loading its kernel within a step can deadlock a pipeline.
void rehearse_experts(Backend& gpu, const StepShape& shape);

}  // namespace anygrid::cuda
