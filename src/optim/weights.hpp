#pragma once

#include <memory>

#include "anygrid/model/units.hpp"
#include "family.hpp"

namespace anygrid {

/// Gives the model its weights: from a whole copy, or under ZeRO-3 gathered for each use.
class Weights : public WeightSource {
 public:
  /// This rank's part of entry `index` of the state has new values, in the compute type too.
  virtual void changed(Index index) = 0;

  /// Waits until nothing is in flight.
  virtual void settle() = 0;
};

std::unique_ptr<Weights> make_weights(const Family& dense, const Family& experts, Backend& backend);

}  // namespace anygrid
