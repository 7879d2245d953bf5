#include "state_digest.hpp"

#include "copy_check.hpp"
#include "datasets.hpp"

namespace anygrid {

std::uint64_t state_digest(const Progress& progress, const RankState& state, const Layout& layout,
                           Backend& backend, const Communicator& world) {
  const GridPoint point = layout.grid().point_of(world.rank());
  std::vector<Tally> tallies =
      world.agree([&] { return CopyCheck(layout, point, backend).tally_originals(state); });
  sum_over_ranks(tallies, world);
  std::vector<Dataset> datasets = datasets_of(layout.table(), true);
  for (std::size_t at = 0; at < datasets.size(); ++at) datasets[at].checksum = tallies[at].checksum;
  return digest_of(progress, datasets);
}

}  // namespace anygrid
