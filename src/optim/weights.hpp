#pragma once

#include <memory>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/model/units.hpp"
#include "anygrid/optim/buffers.hpp"

namespace anygrid {

/// Gives the model its weights: from a whole copy, or under ZeRO-3 gathered for each use.
class Weights : public WeightSource {
 public:
  /// This rank's part of entry `index` of the state has new values, in the compute type too.
  virtual void changed(Index index) = 0;

  /// Waits until nothing is in flight.
  virtual void settle() = 0;
};

std::unique_ptr<Weights> make_weights(const OptimizerSetup& setup, const OptimizerBuffers& buffers,
                                      Backend& backend, Collectives& dp);

}  // namespace anygrid
