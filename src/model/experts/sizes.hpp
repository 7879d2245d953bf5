#pragma once

#include "anygrid/core/arena.hpp"
#include "anygrid/model/buffers.hpp"
#include "backend/expert_tiles.hpp"

namespace anygrid {

/// A rank keeps gate and up for the rows that stay with it, if that is about half of them or more.
/// Beyond that, a buffer for the worst routing would be mostly empty.
inline constexpr int kMostRanksThatKeep = 2;

/// The sizes of an expert layer on one rank. Each covers the worst routing, so memory does not
/// depend on what the router has learnt.
struct ExpertSizes {
  explicit ExpertSizes(const ModelSetup& setup);

  /// Of one micro-batch, for this many routed experts.
  Index most_rows(Index experts) const {
    return std::min(tokens * std::min(per_token, experts) + experts * (tiles.granule - 1),
                    experts * tiles.padded(tokens));
  }
  Index home_rows() const { return most_rows(count) + shared * tiles.padded(tokens); }
  Index slots() const { return per_token + shared; }

  Index tokens;
  Index sequences;
  Index count;
  Index per_token;
  Index shared;  ///< 1 if there is a shared expert.
  int ep_rank;
  Range own;  ///< This rank's experts.
  ExpertTiles tiles;
};

ExpertBuffers allocate_experts(Arena& arena, const ModelSetup& setup);

}  // namespace anygrid
