#pragma once

#include <vector>

#include "anygrid/layout/layout.hpp"

/// Who moves which part of a parameter between memory and a file that stores it row after row.
/// Saving and loading follow the same plan, in opposite directions.
namespace anygrid {

/// Elements that are consecutive both in a unit's flat buffer and in the file.
struct FileRun {
  Range flat;
  Index first = 0;       ///< The global index of the first.
  bool original = true;  ///< Copies are loaded, but not saved.
};

/// Consecutive elements of a flat buffer, all in one block, and the rank at their other end.
struct Segment {
  int peer = 0;  ///< A world rank; it may be this one.
  Piece block;
  Range flat;
};

/// A matrix that is cut by columns would reach the file in a short run for each row and slice. So
/// it passes in stripes of rows: each TP rank assembles one band of a stripe, and only whole bands
/// meet the file. Both ends list the segments between two ranks in the same order.
struct Stripe {
  Range band;                  ///< The rows that this rank reads or writes; may be empty.
  std::vector<Segment> parts;  ///< What makes up the band, and who holds it.
  std::vector<Segment> held;   ///< What this rank holds of the stripe, and whose band it is in.
};

/// One rank's share of one parameter, in any slot.
struct Transfer {
  Index parameter = 0;
  Index stored_unit = 0;  ///< An index into Layout::stored_units.
  std::vector<FileRun> runs;
  std::vector<Stripe> stripes;
};

/// Plans for the ranks of one pipeline stage, at a cost that does not grow with DP.
class TransferPlanner {
 public:
  static constexpr Index kBandElements = Index{1} << 20;

  /// A band has about `band_elements`, but whole rows. `layout` must outlive the planner.
  TransferPlanner(const Layout& layout, int pp_rank, Index band_elements = kBandElements);

  /// By byte-sorted name. Ranks that exchange their stripes in this order never deadlock.
  std::vector<Transfer> plan(int tp_rank, int dp_rank) const;

 private:
  struct Stored {
    Index parameter = 0;
    Index stored_unit = 0;
    UnitId unit = 0;
    std::vector<std::vector<Piece>> blocks;  ///< By TP rank.
    std::vector<Partition> shards;           ///< By TP rank.
    DpFactors factors;  ///< Those of the grid for an expert, which only one EP rank has.
    int ep_rank = 0;
  };

  void add_unit(UnitId unit, Index stored_unit, DpFactors factors, int ep_rank);

  /// Here and below, `point.dp` is the number of the rank's shard.
  std::vector<Stripe> stripes(const Stored& stored, GridPoint point) const;
  Stripe stripe(const Stored& stored, GridPoint point, Range rows, Index number) const;

  const Layout& layout_;
  int pp_rank_;
  Index band_elements_;
  std::vector<Stored> stored_;
};

}  // namespace anygrid
