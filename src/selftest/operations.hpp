#pragma once

#include <vector>

#include "trial.hpp"

namespace anygrid::checks {

/// One for each row of the table, in order.
std::vector<Operation> all_operations();

Operation attention_cases();
Operation cached_attention_cases();
Operation part_attention_cases();
Operation router_cases();
Operation row_cases();

}  // namespace anygrid::checks
