#pragma once

#include <array>

#include "anygrid/core/range.hpp"

namespace anygrid {

/// How context parallelism deals a sequence out, as in Llama 3 (Grattafiori et al. 2024,
/// arXiv:2407.21783). It is cut into 2 n parts, and pair k has parts k and 2 n - 1 - k. An early
/// part sees few keys and a late one many, so all pairs take the same work. A CP rank runs
/// consecutive pairs: one, or several in exact mode.
struct Zigzag {
  /// Fused attention on a GPU needs its queries and keys in multiples of this.
  static constexpr Index kGranule = 8;

  Index length = 0;
  int pairs = 1;  ///< With one, the sequence stays whole.
  int ranks = 1;
  int rank = 0;

  bool is_cut() const { return pairs > 1; }
  Range pairs_of(int cp_rank) const { return Partition{pairs, ranks}[cp_rank]; }
  Range own_pairs() const { return pairs_of(rank); }
  int rank_of(Index pair) const { return static_cast<int>(Partition{pairs, ranks}.part_of(pair)); }

  /// The positions of some consecutive pairs' early parts, and of their late parts.
  std::array<Range, 2> parts_of(Range some) const {
    const Partition cut = parts();
    return {Range{cut.start(some.begin), cut.start(some.end)},
            Range{cut.start(cut.parts - some.end), cut.start(cut.parts - some.begin)}};
  }
  std::array<Range, 2> parts_of(Index pair) const { return parts_of(Range{pair, pair + 1}); }

  Index tokens_of(Index pair) const { return parts_of(pair)[0].size() + parts_of(pair)[1].size(); }

  /// Of any pair. The longer parts come first, so the last pair has two of them if any pair has.
  Index most_tokens() const { return std::max(tokens_of(0), tokens_of(pairs - 1)); }

  /// The positions of the keys that these queries need under a window, which is 0 for none.
  static Range keys_for(Range queries, Index window) {
    const Index oldest = window > 0 ? std::max<Index>(0, queries.begin + 1 - window) : 0;
    return {oldest - oldest % kGranule, queries.end};
  }

 private:
  Partition parts() const {
    const Index count = 2 * Index{pairs};
    const Index granule = length % kGranule == 0 && length >= count * kGranule ? kGranule : 1;
    return {length / granule, count, granule};
  }
};

}  // namespace anygrid
