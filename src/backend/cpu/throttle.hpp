#pragma once

#include <algorithm>

namespace anygrid::cpu {

/// Rests the threads while they cost more than they save. A parallel region ends only when every
/// thread has had a turn on a core, which on a crowded machine takes milliseconds; a step has
/// thousands of regions. Results do not depend on who computes them. All times are in seconds.
class Throttle {
 public:
  bool allows_threads(double now) const { return now >= rest_until_; }

  /// Of a parallel region: when it began and ended, and the processor time of its tasks.
  void record(double began, double ended, double work) {
    saved_ = std::min(saved_ + work - (ended - began), kMostSaved);
    if (saved_ >= 0) return;
    rest_until_ = ended + std::min(-saved_ * kRestPerLoss, kLongestRest);
    saved_ = 0;
  }

 private:
  /// Earlier gains pay for a passing delay, so that a quiet machine never rests.
  static constexpr double kMostSaved = 0.1;
  static constexpr double kRestPerLoss = 32;
  static constexpr double kLongestRest = 0.5;

  double saved_ = 0;
  double rest_until_ = 0;
};

}  // namespace anygrid::cpu
