#pragma once

#include <vector>

#include "anygrid/backend/backend.hpp"
#include "anygrid/layout/state.hpp"
#include "tally.hpp"

namespace anygrid {

/// Sums what a rank holds but does not save, for comparison with what the other ranks save.
class CopyCheck {
 public:
  /// `layout` and `backend` must outlive it.
  CopyCheck(const Layout& layout, GridPoint point, Backend& backend);

  /// One for each of datasets_of().
  std::vector<Tally> tally(const RankState& live) const { return tally_of(live, false); }

  /// The same for what this rank would save.
  std::vector<Tally> tally_originals(const RankState& live) const { return tally_of(live, true); }

 private:
  std::vector<Tally> tally_of(const RankState& live, bool originals) const;

  const Layout& layout_;
  GridPoint point_;
  Backend& backend_;
  std::vector<Index> places_;  ///< Of each parameter, among the datasets of a slot.
  Index datasets_;
  Allocation sums_;  ///< [datasets, 2] uint64 on the device.
};

}  // namespace anygrid
