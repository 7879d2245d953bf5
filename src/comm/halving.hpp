#pragma once

#include <vector>

#include "anygrid/core/range.hpp"

/// Collectives by recursive halving, for any number of ranks. A rank takes about log2(ranks) turns
/// and moves about one vector's worth of data, and the order of the sums is fixed.
namespace anygrid {

/// Elements that a rank trades with one peer, in place. Either range may be empty.
struct Turn {
  int peer = 0;
  Range send;
  Range receive;
  bool adds = false;  ///< Whether what arrives is added to the elements, or replaces them.
};

/// The group splits in two. Each rank sends the other half's elements to a partner there and adds
/// the partner's share of its own half; then each half does the same.
inline void append_reduce_scatter(std::vector<Turn>& turns, Partition parts, int rank) {
  for (int low = 0, high = static_cast<int>(parts.parts); high - low > 1;) {
    const int middle = high - (high - low) / 2;
    const bool odd = (high - low) % 2 == 1;
    const Range left{parts.start(low), parts.start(middle)};
    const Range right{left.end, parts.start(high)};
    // The last rank of a larger left half has no partner, and only gives to the group's last rank.
    if (rank < middle) {
      const bool spare = odd && rank == middle - 1;
      turns.push_back(spare ? Turn{high - 1, right, {}, true}
                            : Turn{middle + rank - low, right, left, true});
      high = middle;
    } else {
      turns.push_back({low + rank - middle, left, right, true});
      if (odd && rank == high - 1) turns.push_back({middle - 1, {}, right, true});
      low = middle;
    }
  }
}

/// The same turns backwards.
inline void append_all_gather(std::vector<Turn>& turns, Partition parts, int rank) {
  const auto first = static_cast<Index>(turns.size());
  append_reduce_scatter(turns, parts, rank);
  std::reverse(turns.begin() + first, turns.end());
  std::for_each(turns.begin() + first, turns.end(),
                [](Turn& turn) { turn = {turn.peer, turn.receive, turn.send, false}; });
}

}  // namespace anygrid
