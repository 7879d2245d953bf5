#include "copy_check.hpp"

#include "anygrid/core/error.hpp"
#include "datasets.hpp"

namespace anygrid {

CopyCheck::CopyCheck(const Layout& layout, GridPoint point, Backend& backend)
    : layout_(layout),
      point_(point),
      backend_(backend),
      places_(dataset_places(layout.table())),
      datasets_(layout.table().size() * std::ssize(kSlots)),
      sums_(backend.allocate(datasets_ * 2 * size_of(DType::u64))) {
  if (!sums_) throw RunError("no memory is left for a checkpoint's checksums; use more ranks");
}

std::vector<Tally> CopyCheck::tally_of(const RankState& live, bool originals) const {
  std::vector<Tally> tallies(datasets_);
  std::vector<std::uint64_t> host(2 * datasets_);
  const Tensor sums{sums_.get(), DType::u64, 1, 2 * datasets_, 2 * datasets_};
  backend_.upload(sums, view_of(host));
  for (const UnitState& unit : live) {
    for (const Slot slot : kSlots) {
      const HeldRange& held = unit[slot];
      const auto add = [&](const Piece& piece) {
        const Index dataset =
            static_cast<Index>(slot) * std::ssize(places_) + places_[piece.parameter];
        const Index cols = layout_.table()[piece.parameter].cols;
        backend_.add_checksum(sums.matrix(1, 2, 2 * dataset), held.of(piece),
                              piece.box.rows.begin * cols + piece.box.cols.begin, cols);
        if (!originals) tallies[dataset].copied_elements += piece.box.size();
      };
      for (const Piece& piece : unit.layout.pieces(unit.shard)) {
        if (layout_.is_original(unit.unit, piece, point_.tp) == originals) add(piece);
      }
      if (originals) continue;
      for (const Piece& piece : unit.layout.pieces({held.range.begin, unit.shard.begin}))
        add(piece);
      for (const Piece& piece : unit.layout.pieces({unit.shard.end, held.range.end})) add(piece);
    }
  }
  backend_.download(view_of(host), sums);
  for (Index i = 0; i < datasets_; ++i)
    (originals ? tallies[i].checksum : tallies[i].copies_checksum) = host[2 * i];
  return tallies;
}

}  // namespace anygrid
