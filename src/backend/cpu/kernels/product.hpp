#pragma once

#include "anygrid/backend/backend.hpp"

namespace anygrid::cpu {

/// out = a b on the calling thread. `space` holds kProductFloats.
void multiply(const Tensor& out, const Operand& a, const Operand& b, Write write, float* space);

}  // namespace anygrid::cpu
