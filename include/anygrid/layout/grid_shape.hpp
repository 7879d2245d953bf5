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

/// Tensor-parallel ranks are adjacent, since they talk most; then replicas, then stages.
struct GridShape {
  int tp = 1;
  int dp = 1;
  int pp = 1;

  int ranks() const { return tp * dp * pp; }
  int rank_of(GridPoint point) const { return (point.pp * dp + point.dp) * tp + point.tp; }
  GridPoint point_of(int rank) const { return {rank % tp, rank / tp % dp, rank / tp / dp}; }
  bool operator==(const GridShape&) const = default;
};

inline std::string to_string(GridShape grid) {
  return "TP=" + std::to_string(grid.tp) + " x DP=" + std::to_string(grid.dp) +
         " x PP=" + std::to_string(grid.pp);
}

}  // namespace anygrid
