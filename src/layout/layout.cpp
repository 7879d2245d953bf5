#include "anygrid/layout/layout.hpp"

#include "anygrid/core/error.hpp"
#include "balance.hpp"

namespace anygrid {
namespace {

/// Blocks and shards start on multiples of this many elements, which suits every vector width.
constexpr Index kAlignment = 64;

/// A unit's share of a step's time goes by its parameters.
Index cost_of(const ParameterTable& table, UnitId unit) {
  Index elements = 0;
  for (Index i = table.of_unit(unit).begin; i < table.of_unit(unit).end; ++i)
    elements += table[i].size();
  return elements;
}

/// Of its experts, only those that a token chooses count.
Index cost_of_layer(const ParameterTable& table, const ExpertsConfig& experts, Index layer) {
  const UnitId unit = ParameterTable::layer_unit(layer);
  const std::optional<UnitId> routed = table.experts_of(unit);
  return cost_of(table, unit) +
         (routed ? cost_of(table, *routed) / experts.count * experts.per_token : 0);
}

}  // namespace

std::vector<Piece> UnitLayout::pieces(Range flat) const {
  std::vector<Piece> result;
  for (const Piece& block : blocks) {
    const Index width = block.box.cols.size();
    Range left = intersect(flat, block.flat()).shifted(-block.offset);
    while (!left.empty()) {  // The end of a row, then whole rows, then the start of a row.
      const Index row = left.begin / width;
      const Index col = left.begin % width;
      const Index rows = col == 0 ? std::max<Index>(left.size() / width, 1) : 1;
      const Index cols = std::min(width - col, left.size());
      const Box box{Range{row, row + rows}.shifted(block.box.rows.begin),
                    Range{col, col + cols}.shifted(block.box.cols.begin)};
      result.push_back({block.parameter, box, block.offset + left.begin});
      left.begin += box.size();
    }
  }
  return result;
}

Layout::Layout(const ModelConfig& model, GridShape grid, int slices, int virtual_stages)
    : Layout(model, grid, {}, slices, virtual_stages) {}

Layout::Layout(const ModelConfig& model, GridShape grid, DpFactors factors, int slices,
               int virtual_stages, std::shared_ptr<const ParameterTable> table)
    : model_(model),
      table_(table ? std::move(table) : std::make_shared<ParameterTable>(model)),
      grid_(grid),
      factors_(factors),
      slices_(slices) {
  ensure(grid.dp % (factors.cp * factors.ep) == 0, "the DP axis holds whole CP and EP groups");
  ensure(factors.ep <= std::max<Index>(model.experts.count, 1), "every EP rank has an expert");
  ensure(grid.tp <= slices && slices <= most_slices(model), "every TP rank has a slice");
  ensure(Index{grid.pp} * virtual_stages <= model.layers, "every chunk has a layer");
  std::vector<Index> costs(model.layers);
  for (Index layer = 0; layer < model.layers; ++layer)
    costs[layer] = cost_of_layer(*table_, model.experts, layer);
  chunk_starts_ =
      balance_chunks(costs, cost_of(*table_, table_->head_unit()), Index{grid.pp} * virtual_stages);
}

Index Layout::most_slices(const ModelConfig& model) {
  Index most = std::min({model.kv_heads, model.intermediate, model.vocabulary});
  for (const Index width : {model.experts.width, model.experts.shared_width}) {
    if (width > 0) most = std::min(most, width);
  }
  return most;
}

Box Layout::box_of(const Parameter& parameter, Index slice) const {
  const auto part = [&](Index extent, Cut axis) {
    if (parameter.cut != axis) return Range{0, extent};
    return Partition{extent / parameter.granule, slices_, parameter.granule}[slice];
  };
  return {part(parameter.rows, Cut::rows), part(parameter.cols, Cut::columns)};
}

int Layout::stage_of(UnitId unit) const {
  const Index layer = table_->layer_of(unit);
  const auto after = std::upper_bound(chunk_starts_.begin(), chunk_starts_.end(), layer);
  return static_cast<int>(after - chunk_starts_.begin() - 1) % grid_.pp;
}

std::vector<UnitId> Layout::stored_units(int pp_rank) const {
  std::vector<UnitId> units;
  for (UnitId unit = 0; unit < table_->unit_count(); ++unit) {
    if (stage_of(unit) == pp_rank && storage_of(unit) == unit) units.push_back(unit);
  }
  return units;
}

UnitId Layout::storage_of(UnitId unit) const {
  const bool shared = unit == table_->head_unit() && model_.tied && grid_.pp == 1;
  return shared ? ParameterTable::embedding_unit() : unit;
}

Range Layout::parameters_of(UnitId unit, int ep_rank) const {
  const Range all = table_->of_unit(unit);
  if (!table_->holds_experts(unit)) return all;
  return experts_of(ep_rank).scaled(ParameterTable::kExpertParameters).shifted(all.begin);
}

UnitLayout Layout::unit_at(UnitId unit, GridPoint point) const {
  const DpFactors factors = table_->holds_experts(unit) ? factors_ : DpFactors{};
  const Range parameters = parameters_of(unit, factors.ep_rank(point.dp));
  const Index ranks = grid_.dp / factors.ep;
  UnitLayout result{.own = factors.expert_dp_rank(point.dp)};
  Index offset = 0;
  const auto place = [&](bool cut, Index slice) {
    for (Index index = parameters.begin; index < parameters.end; ++index) {
      const Parameter& parameter = table()[index];
      if ((parameter.cut != Cut::none) != cut) continue;
      if (!parameter.fused) offset = round_up(offset, kAlignment);
      result.blocks.push_back({index, box_of(parameter, slice), offset});
      offset = result.blocks.back().flat().end;
    }
  };
  place(false, 0);
  for (Index slice = slices_of(point.tp).begin; slice < slices_of(point.tp).end; ++slice)
    place(true, slice);
  result.shards = {ranks, ranks, round_up(ceil_div(offset, ranks), kAlignment)};
  return result;
}

bool Layout::is_original(UnitId unit, const Piece& piece, int tp_rank) const {
  if (model_.tied && unit == table_->head_unit()) return false;
  return table()[piece.parameter].cut != Cut::none || tp_rank == 0;
}

}  // namespace anygrid
