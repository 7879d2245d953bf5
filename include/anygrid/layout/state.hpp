#pragma once

#include <array>
#include <vector>

#include "anygrid/core/tensor.hpp"
#include "anygrid/layout/layout.hpp"

namespace anygrid {

/// The three float32 values kept for every weight.
enum class Slot { weights, exp_avg, exp_avg_sq };
inline constexpr std::array kSlots = {Slot::weights, Slot::exp_avg, Slot::exp_avg_sq};

/// The part of a unit's flat buffer that a rank has in memory: its DP shard, or the whole buffer
/// where ZeRO leaves it replicated.
struct HeldRange {
  Range range;
  Tensor values;  ///< [1, range.size()] on the back end's device.

  Tensor part(Range flat) const { return values.elements(flat.shifted(-range.begin)); }
  Tensor of(const Piece& piece) const {
    return part(piece.flat()).matrix(piece.box.rows.size(), piece.box.cols.size());
  }
};

/// A rank's training state in one stored unit. Whatever fills it (initialisation, a checkpoint, an
/// import) fills the pieces of `shard`, copies included; the optimizer then shares them over DP.
struct UnitState {
  UnitId unit = 0;
  UnitLayout layout;
  Range shard;
  std::array<HeldRange, kSlots.size()> slots;

  const HeldRange& operator[](Slot slot) const { return slots[static_cast<std::size_t>(slot)]; }
};

/// In the order of Layout::stored_units.
using RankState = std::vector<UnitState>;

}  // namespace anygrid
