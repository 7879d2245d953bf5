#include "anygrid/layout/transfer.hpp"

#include "anygrid/core/hash.hpp"

namespace anygrid {
namespace {

/// Where some of the parameter's rows lie in the flat buffer; `block` has all rows.
Range flat_rows(const Piece& block, Range rows) {
  return rows.scaled(block.box.cols.size()).shifted(block.offset);
}

}  // namespace

TransferPlanner::TransferPlanner(const Layout& layout, int pp_rank, Index band_elements)
    : layout_(layout), pp_rank_(pp_rank), band_elements_(band_elements) {
  const ParameterTable& table = layout.table();
  Index stored_unit = 0;
  for (const UnitId unit : layout.stored_units(pp_rank)) {
    const DpFactors factors = table.holds_experts(unit) ? layout.factors() : DpFactors{};
    for (int ep_rank = 0; ep_rank < factors.ep; ++ep_rank)
      add_unit(unit, stored_unit, factors, ep_rank);
    ++stored_unit;
  }
  std::sort(stored_.begin(), stored_.end(), [&](const Stored& a, const Stored& b) {
    return table[a.parameter].name < table[b.parameter].name;
  });
}

void TransferPlanner::add_unit(UnitId unit, Index stored_unit, DpFactors factors, int ep_rank) {
  const int tp = layout_.grid().tp;
  const Range parameters = layout_.parameters_of(unit, ep_rank);
  const Index first = std::ssize(stored_);
  for (Index parameter = parameters.begin; parameter < parameters.end; ++parameter) {
    stored_.push_back(
        {parameter, stored_unit, unit, std::vector<std::vector<Piece>>(tp), {}, factors, ep_rank});
  }
  for (int tp_rank = 0; tp_rank < tp; ++tp_rank) {
    const UnitLayout flat = layout_.unit_at(unit, {tp_rank, factors.dp_rank(ep_rank, 0)});
    for (const Piece& block : flat.blocks)
      stored_[first + block.parameter - parameters.begin].blocks[tp_rank].push_back(block);
    for (Index i = first; i < std::ssize(stored_); ++i) stored_[i].shards.push_back(flat.shards);
  }
}

std::vector<Transfer> TransferPlanner::plan(int tp_rank, int dp_rank) const {
  std::vector<Transfer> transfers;
  for (const Stored& stored : stored_) {
    if (stored.factors.ep_rank(dp_rank) != stored.ep_rank) continue;
    const int shard = stored.factors.expert_dp_rank(dp_rank);
    const Parameter& parameter = layout_.table()[stored.parameter];
    Transfer transfer{.parameter = stored.parameter, .stored_unit = stored.stored_unit};
    if (parameter.cut == Cut::columns && layout_.slices() > 1) {
      transfer.stripes = stripes(stored, {tp_rank, shard, pp_rank_});
    } else {
      for (const Piece& block : stored.blocks[tp_rank]) {
        const Range flat = intersect(block.flat(), stored.shards[tp_rank][shard]);
        if (flat.empty()) continue;
        const Index first = block.box.rows.begin * parameter.cols + flat.begin - block.offset;
        transfer.runs.push_back({flat, first, layout_.is_original(stored.unit, block, tp_rank)});
      }
    }
    if (!transfer.runs.empty() || !transfer.stripes.empty())
      transfers.push_back(std::move(transfer));
  }
  return transfers;
}

/// The stripes of which a rank holds something. No other can have a band for it.
std::vector<Stripe> TransferPlanner::stripes(const Stored& stored, GridPoint point) const {
  const Parameter& parameter = layout_.table()[stored.parameter];
  const Index stripe_rows = std::max<Index>(band_elements_ / parameter.cols, 1) * layout_.grid().tp;
  const Partition all{parameter.rows, ceil_div(parameter.rows, stripe_rows)};
  std::vector<Index> met;
  for (const Piece& block : stored.blocks[point.tp]) {
    const Range held = intersect(block.flat(), stored.shards[point.tp][point.dp]);
    if (held.empty()) continue;
    const auto stripe_at = [&](Index flat) {
      return all.part_of((flat - block.offset) / block.box.cols.size());
    };
    for (Index i = stripe_at(held.begin); i <= stripe_at(held.end - 1); ++i) met.push_back(i);
  }
  std::sort(met.begin(), met.end());
  met.erase(std::unique(met.begin(), met.end()), met.end());

  std::vector<Stripe> result;
  result.reserve(met.size());
  for (const Index i : met) result.push_back(stripe(stored, point, all[i], i));
  return result;
}

Stripe TransferPlanner::stripe(const Stored& stored, GridPoint point, Range rows,
                               Index number) const {
  const GridShape grid = layout_.grid();
  const auto world_rank = [&](int tp_rank, Index shard) {
    return grid.rank_of(
        {tp_rank, stored.factors.dp_rank(stored.ep_rank, static_cast<int>(shard)), pp_rank_});
  };
  // A band goes to the replica that holds one sampled element of the stripe, so that ranks do I/O
  // in proportion to what they hold. The sample's place moves on by the golden ratio from layer to
  // layer, so that rounding does not always burden the same ranks.
  constexpr int kPlaceBits = 16;
  const auto place = static_cast<Index>(stored.stored_unit * kGoldenRatio >> (64 - kPlaceBits));
  Stripe result;
  for (int tp_rank = 0; tp_rank < grid.tp; ++tp_rank) {
    const Range band = Partition{rows.size(), grid.tp}[tp_rank].shifted(rows.begin);
    if (band.empty()) continue;
    const std::vector<Piece>& blocks = stored.blocks[tp_rank];
    const Range sampled =
        flat_rows(blocks[(number + stored.stored_unit) % std::ssize(blocks)], rows);
    const Index element = sampled.begin + (sampled.size() * place >> kPlaceBits);
    const int owner = world_rank(tp_rank, stored.shards[tp_rank].part_of(element));
    if (owner == world_rank(point.tp, point.dp)) result.band = band;

    for (const Piece& block : stored.blocks[point.tp]) {
      const Range flat = intersect(flat_rows(block, band), stored.shards[point.tp][point.dp]);
      if (!flat.empty()) result.held.push_back({owner, block, flat});
    }
  }
  for (int tp_rank = 0; tp_rank < grid.tp && !result.band.empty(); ++tp_rank) {
    const Partition& shards = stored.shards[tp_rank];
    for (const Piece& block : stored.blocks[tp_rank]) {
      const Range flat = flat_rows(block, result.band);
      for (Index dp = shards.part_of(flat.begin); dp <= shards.part_of(flat.end - 1); ++dp)
        result.parts.push_back({world_rank(tp_rank, dp), block, intersect(flat, shards[dp])});
    }
  }
  return result;
}

}  // namespace anygrid
