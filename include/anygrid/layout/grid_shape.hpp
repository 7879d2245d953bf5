#pragma once

#include <string>

namespace anygrid {

/// A rank's place on each axis.
struct GridPoint {
  int tp = 0;
  int dp = 0;
  int pp = 0;
  bool operator==(const GridPoint&) const = default;
};

/// Tensor-parallel ranks are adjacent, since they talk most; then replicas, then stages. Under
/// context parallelism `dp` is replicas x cp, with cp the faster index, since state is sharded and
/// gradients are summed over both.
struct GridShape {
  int tp = 1;
  int dp = 1;
  int pp = 1;

  int ranks() const { return tp * dp * pp; }
  int rank_of(GridPoint point) const { return (point.pp * dp + point.dp) * tp + point.tp; }
  GridPoint point_of(int rank) const { return {rank % tp, rank / tp % dp, rank / tp / dp}; }
  bool operator==(const GridShape&) const = default;
};

/// How the DP axis divides. Every `cp` consecutive ranks are one replica, and every `ep`
/// consecutive replicas have a layer's experts between them.
struct DpFactors {
  int cp = 1;
  int ep = 1;

  /// Which experts a rank of the axis has, and its number among all ranks that have those.
  int ep_rank(int dp_rank) const { return dp_rank / cp % ep; }
  int expert_dp_rank(int dp_rank) const { return dp_rank / cp / ep * cp + dp_rank % cp; }

  /// The inverse.
  int dp_rank(int ep_rank, int expert_dp_rank) const {
    return (expert_dp_rank / cp * ep + ep_rank) * cp + expert_dp_rank % cp;
  }
};

inline std::string to_string(GridShape grid, DpFactors factors) {
  const auto [cp, ep] = factors;
  return "TP=" + std::to_string(grid.tp) + (cp > 1 ? " x CP=" + std::to_string(cp) : "") +
         " x DP=" + std::to_string(grid.dp / cp) +
         (ep > 1 ? " (EP=" + std::to_string(ep) + ")" : "") + " x PP=" + std::to_string(grid.pp);
}

inline std::string to_string(GridShape grid) {
  return to_string(grid, {});
}

}  // namespace anygrid
