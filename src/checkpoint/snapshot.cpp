#include "snapshot.hpp"

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "datasets.hpp"

namespace anygrid {
namespace {

/// A tied head has only copies.
bool is_saved(const Layout& layout, UnitId unit) {
  return !layout.model().tied || unit != layout.table().head_unit();
}

}  // namespace

Index Snapshot::bytes(const Layout& layout, GridPoint point) {
  Index elements = 0;
  for (const UnitId unit : layout.stored_units(point.pp)) {
    if (is_saved(layout, unit)) elements += layout.unit_at(unit, point).own_shard().size();
  }
  return elements * std::ssize(kSlots) * kValueBytes;
}

Snapshot::Snapshot(const Layout& layout, GridPoint point)
    : memory_(allocate_pages(bytes(layout, point))) {
  const Index size = bytes(layout, point);
  if (!memory_) {
    throw RunError(
        "cannot allocate {} for the snapshot of a background save; set checkpoints.async_save to "
        "false, or use more ranks",
        format_bytes(size));
  }
  std::byte* next = memory_.get();
  constexpr Index kPageBytes = 4096;
  for (Index at = 0; at < size; at += kPageBytes) next[at] = std::byte{1};
  for (const UnitId id : layout.stored_units(point.pp)) {
    UnitState& unit =
        state_.emplace_back(UnitState{.unit = id, .layout = layout.unit_at(id, point)});
    unit.shard = unit.layout.own_shard();
    const Range range = is_saved(layout, unit.unit) ? unit.shard : Range{};
    for (HeldRange& slot : unit.slots) {
      slot = {range, {next, DType::f32, 1, range.size(), range.size()}};
      next += slot.values.bytes();
    }
  }
}

void Snapshot::take(const RankState& live, Backend& backend) {
  for (std::size_t unit = 0; unit < live.size(); ++unit) {
    for (const Slot slot : kSlots) {
      const HeldRange& copy = state_[unit][slot];
      if (!copy.range.empty()) backend.download(copy.values, live[unit][slot].part(copy.range));
    }
  }
}

}  // namespace anygrid
