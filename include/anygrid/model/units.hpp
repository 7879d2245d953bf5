#pragma once

#include <optional>

#include "anygrid/backend/backend.hpp"
#include "anygrid/layout/parameters.hpp"

/// All that the model asks of the optimizer. It knows nothing of replicas or ZeRO; each call may be
/// collective over DP, so all replicas make the same calls, also in a round that they sit out.
/// Units of routed experts are a sequence of their own, beside that of all others.
namespace anygrid {

class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// A unit's flat buffer in the compute type, which releases the one acquired before. `next` is
  /// the unit that will be acquired after it, and may be fetched meanwhile.
  virtual Tensor acquire(UnitId unit, std::optional<UnitId> next) = 0;
};

/// A unit's flat float32 buffer for one micro-batch's gradient, with a row for each of this rank's
/// pairs if sequences are cut; for experts in exact mode, for each EP rank's pairs. Every parameter
/// must be written.
struct Gradient {
  Tensor flat;
  Write write = Write::replace;
};

class GradientSink {
 public:
  virtual ~GradientSink() = default;

  /// A replica without tokens opens only experts. Only one unit is open at a time.
  virtual Gradient open(UnitId unit) = 0;

  /// The unit's backward pass of this round is done.
  virtual void gradients_ready(UnitId unit) = 0;
};

}  // namespace anygrid
