#include "dispatch.hpp"

#include <numeric>

namespace anygrid {

RowMaps::RowMaps(Tensor maps, Index row_count, Index token_count, Index slots)
    : token_of_row(maps.matrix(row_count, 1)),
      slot_of_row(maps.matrix(row_count, 1, row_count)),
      row_of_slot(maps.matrix(token_count, slots, 2 * row_count)),
      sequences(maps.matrix(1, token_count, 2 * row_count + token_count * slots)) {}

Dispatcher::Dispatcher(const ModelSetup& setup, Backend& backend)
    : setup_(setup),
      backend_(backend),
      sizes_(setup),
      choices_(sizes_.tokens * sizes_.per_token),
      maps_(RowMaps::elements(sizes_.home_rows(), sizes_.tokens, sizes_.slots())),
      next_row_(sizes_.count + 1) {}

std::span<std::int32_t> Dispatcher::own_rows(const RoutingActivations& routing) const {
  return std::span(routing.rows).subspan(sizes_.ep_rank * (sizes_.count + 1), sizes_.count + 1);
}

template <typename Visit>
void Dispatcher::for_slots(const MicroBatch& batch, const Visit& visit) const {
  const Zigzag& zigzag = setup_.zigzag;
  const auto [early, late] = zigzag.is_cut()
                                 ? zigzag.parts_of(zigzag.own_pairs().begin + batch.pair)
                                 : std::array{Range{0, setup_.length}, Range{}};
  const Index each = early.size() + late.size();
  for (Index sequence = 0; sequence * each < batch.size(); ++sequence) {
    const Range real{0, setup_.length - (batch.padding.empty() ? 0 : batch.padding[sequence])};
    const Index first = sequence * each;
    const Index end = first + intersect(early, real).size() + intersect(late, real).size();
    for (Index token = first; token < std::min(end, batch.size()); ++token) {
      for (Index j = 0; j < sizes_.slots(); ++j) {
        visit(token, sequence, token * sizes_.slots() + j,
              j < sizes_.per_token ? choices_[token * sizes_.per_token + j] : sizes_.count);
      }
    }
  }
}

void Dispatcher::sort(const RoutingActivations& routing, const MicroBatch& batch) {
  const Index slots = batch.size() * sizes_.per_token;
  backend_.download(view_of(choices_).elements({0, slots}), routing.choices.elements({0, slots}));
  routing.rows.assign(setup_.layout.factors().ep * (sizes_.count + 1), 0);
  routing.counts.assign(sizes_.sequences * sizes_.count, 0);
  const std::span<std::int32_t> rows = own_rows(routing);
  for_slots(batch, [&](Index, Index sequence, Index, Index expert) {
    ++rows[expert];
    if (expert < sizes_.count) ++routing.counts[sequence * sizes_.count + expert];
  });
  for (std::int32_t& count : rows) count = static_cast<std::int32_t>(sizes_.tiles.padded(count));
  std::exclusive_scan(rows.begin(), rows.end(), next_row_.begin(), 0);

  const Index row_count = next_row_.back() + rows.back();
  const Range used{0, RowMaps::elements(row_count, batch.size(), sizes_.slots())};
  std::fill_n(maps_.begin(), used.size(), -1);
  const RowMaps maps(view_of(maps_), row_count, batch.size(), sizes_.slots());
  const auto set = [](const Tensor& map, Index at, Index value) {
    map.as<std::int32_t>()[at] = static_cast<std::int32_t>(value);
  };
  for_slots(batch, [&](Index token, Index sequence, Index slot, Index expert) {
    const Index row = next_row_[expert]++;
    set(maps.token_of_row, row, token);
    set(maps.slot_of_row, row, slot);
    set(maps.row_of_slot, slot, row);
    set(maps.sequences, token, sequence);
  });
  backend_.upload(routing.maps.elements(used), view_of(maps_).elements(used));
}

RowMaps Dispatcher::maps(const RoutingActivations& routing, Index tokens) const {
  const std::span<std::int32_t> rows = own_rows(routing);
  return {routing.maps, std::reduce(rows.begin(), rows.end()), tokens, sizes_.slots()};
}

}  // namespace anygrid
