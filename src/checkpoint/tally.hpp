#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "anygrid/checkpoint/format.hpp"

namespace anygrid {

class Communicator;

/// What has been seen of one dataset. The tallies of any partition add up to that of the whole.
struct Tally {
  std::uint64_t checksum = 0;  ///< Of the original elements.
  std::uint64_t copies_checksum = 0;
  std::uint64_t copied_elements = 0;
  std::uint64_t not_finite = 0;

  /// Consecutive elements, of which the first has the global index `first`.
  void add(Index first, std::span<const float> values, bool original = true);

  /// The checksum is linear, so n equal copies add up to n times the original's.
  bool copies_agree(const Dataset& dataset) const;

  /// Throws DamageError unless this is the tally of what the dataset's checksum promises.
  void expect_sound(const std::string& path, const Dataset& dataset) const;
};

/// Collective.
void sum_over_ranks(std::vector<Tally>& tallies, const Communicator& world);

}  // namespace anygrid
