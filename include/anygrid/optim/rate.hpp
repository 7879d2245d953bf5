#pragma once

#include "anygrid/config/config.hpp"

namespace anygrid {

/// The rate that update number `step`, counted from 1, applies.
double learning_rate(const RateSchedule& schedule, Index step);

}  // namespace anygrid
