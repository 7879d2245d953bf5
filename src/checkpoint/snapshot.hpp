#pragma once

#include "anygrid/backend/backend.hpp"
#include "anygrid/layout/state.hpp"

namespace anygrid {

/// A copy in host memory of the shards that a rank saves.
class Snapshot {
 public:
  /// Touches all its pages, so that take() meets no page fault.
  Snapshot(const Layout& layout, GridPoint point);

  static Index bytes(const Layout& layout, GridPoint point);

  void take(const RankState& live, Backend& backend);
  const RankState& state() const { return state_; }

 private:
  Allocation memory_;
  RankState state_;
};

}  // namespace anygrid
