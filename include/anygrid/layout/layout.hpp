#pragma once

#include <memory>
#include <vector>

#include "anygrid/layout/grid_shape.hpp"
#include "anygrid/layout/parameters.hpp"

namespace anygrid {

/// A rectangle in a parameter's global shape.
struct Box {
  Range rows;
  Range cols;
  Index size() const { return rows.size() * cols.size(); }
  bool operator==(const Box&) const = default;
};

/// A box of one parameter, stored row after row from `offset` of its unit's flat buffer.
struct Piece {
  Index parameter = 0;
  Box box;
  Index offset = 0;
  Range flat() const { return {offset, offset + box.size()}; }
};

/// The flat buffer of one unit on one TP rank: its uncut parameters, then each of its slices.
/// Padding between blocks belongs to no piece, and its values mean nothing.
struct UnitLayout {
  std::vector<Piece> blocks;  ///< Whole boxes, by offset.
  Partition shards;           ///< The buffer's equal parts, one for each rank that has it.
  Index own = 0;              ///< The part of the rank that Layout::unit_at was asked about.

  Index size() const { return shards.total(); }
  Range own_shard() const { return shards[own]; }

  /// The pieces inside a range of the buffer: at most three for each block that it meets.
  std::vector<Piece> pieces(Range flat) const;
};

/// Which rank holds which part of what. A pure description, for any number of ranks.
class Layout {
 public:
  /// Needs tp <= slices <= most_slices(model) and pp * virtual_stages <= layers.
  Layout(const ModelConfig& model, GridShape grid, int slices, int virtual_stages = 1);

  /// With ep <= the model's experts, and cp x ep a divisor of grid.dp. Many layouts of one model
  /// may share its `table`, which takes long to list if there are experts.
  Layout(const ModelConfig& model, GridShape grid, DpFactors factors, int slices,
         int virtual_stages, std::shared_ptr<const ParameterTable> table = nullptr);

  static Index most_slices(const ModelConfig& model);

  const ModelConfig& model() const { return model_; }
  const ParameterTable& table() const { return *table_; }
  GridShape grid() const { return grid_; }
  DpFactors factors() const { return factors_; }

  /// The experts of each layer that an EP rank has.
  Range experts_of(int ep_rank) const {
    return Partition{model_.experts.count, factors_.ep}[ep_rank];
  }

  /// The model is cut into tensor slices; a TP rank runs whole ones.
  int slices() const { return slices_; }
  Range slices_of(int tp_rank) const { return Partition{slices_, grid_.tp}[tp_rank]; }
  Box box_of(const Parameter& parameter, Index slice) const;

  /// Its layers are cut into pipeline chunks; chunk c runs on stage c mod pp. The first chunk also
  /// has the embedding, and the last the final norm and the head.
  int chunks() const { return static_cast<int>(chunk_starts_.size()) - 1; }
  int virtual_stages() const { return chunks() / grid_.pp; }
  Range layers_of(int chunk) const { return {chunk_starts_[chunk], chunk_starts_[chunk + 1]}; }
  int stage_of(UnitId unit) const;

  /// The units whose state a stage stores, ascending. A tied head is stored only on a stage that
  /// lacks the embedding, as a copy with the same layout.
  std::vector<UnitId> stored_units(int pp_rank) const;

  /// The stored unit that has a unit's weights: itself, or the embedding for a tied head at pp = 1.
  UnitId storage_of(UnitId unit) const;

  /// Indices of those of a unit's parameters that an EP rank has.
  Range parameters_of(UnitId unit, int ep_rank) const;

  /// Of the first rank of the DP axis, which has as many experts as any.
  UnitLayout unit(UnitId unit, int tp_rank) const { return unit_at(unit, {.tp = tp_rank}); }
  UnitLayout unit_at(UnitId unit, GridPoint point) const;

  /// False for the TP ranks' and the last stage's copies of what another rank has too. The
  /// original pieces in all ranks' DP shards tile every parameter exactly once.
  bool is_original(UnitId unit, const Piece& piece, int tp_rank) const;

 private:
  ModelConfig model_;
  std::shared_ptr<const ParameterTable> table_;
  GridShape grid_;
  DpFactors factors_;
  int slices_;
  std::vector<Index> chunk_starts_;
};

}  // namespace anygrid
