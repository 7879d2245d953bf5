#pragma once

#include "anygrid/checkpoint/reader.hpp"

namespace anygrid {

/// How the values of one dataset differ between two checkpoints.
struct Difference {
  Index elements = 0;       ///< Whose bits differ.
  double largest = 0;       ///< Of |a - b|.
  double relative = 0;      ///< The norm of a - b, over the larger of the two norms.
  bool first_sound = true;  ///< Whether its values match its checksum.
  bool second_sound = true;
};

/// Compares two datasets of one shape, in bounded memory.
Difference compare_values(const CheckpointReader& first, const Dataset& in_first,
                          const CheckpointReader& second, const Dataset& in_second);

}  // namespace anygrid
