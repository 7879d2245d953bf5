#pragma once

#include <memory>

#include "anygrid/backend/backend.hpp"
#include "family.hpp"

namespace anygrid {

/// Takes one gradient from every replica, and adds each shard of them to a GradientSum on the
/// replica that owns it. One is in flight at a time. Every call is collective over DP.
class Reduction {
 public:
  virtual ~Reduction() = default;

  /// `gradient` has a row for each term. It is in use until complete(), which must come before the
  /// next start.
  virtual void start(Index sum, Tensor gradient) = 0;

  /// Does nothing if none is in flight.
  virtual void complete() = 0;

  /// Ends the step, so that the next starts every sum afresh.
  virtual void finish() = 0;
};

/// In exact mode, single terms travel and their owner adds them in order. A step has `rounds`.
std::unique_ptr<Reduction> make_reduction(const Family& family, Index rounds, Backend& backend);

}  // namespace anygrid
