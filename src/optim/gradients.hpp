#pragma once

#include <memory>

#include "anygrid/model/units.hpp"
#include "family.hpp"

namespace anygrid {

/// Sums the model's gradients over rounds and replicas, a unit at a time and behind the backward
/// pass of the next.
class Gradients : public GradientSink {
 public:
  /// Ends the step: each GradientSum is complete over the elements that this rank updates. The
  /// embedding's includes that of a tied head on the same stage.
  virtual void finish() = 0;
};

std::unique_ptr<Gradients> make_gradients(const Family& dense, const Family& experts, Index rounds,
                                          Backend& backend);

}  // namespace anygrid
