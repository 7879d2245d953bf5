#pragma once

#include <string>
#include <string_view>

#include "anygrid/core/console.hpp"
#include "anygrid/train/forecast.hpp"

namespace anygrid {

/// Such as "3.20 GiB a rank: weights 512 MiB, ...".
std::string describe_memory(const MemoryForecast& memory);

/// One aligned line of a summary.
void say_item(Console& console, std::string_view label, std::string_view text);

/// The model, grid, batch and memory: what `train` and `plan` both begin with.
void summarise(const RunPlan& plan, const MemoryForecast& memory, Console& console);

}  // namespace anygrid
