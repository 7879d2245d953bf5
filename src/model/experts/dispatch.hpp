#pragma once

#include <vector>

#include "sizes.hpp"

namespace anygrid {

/// The views of RoutingActivations::maps for one pass. -1 stands for none.
struct RowMaps {
  RowMaps(Tensor maps, Index row_count, Index token_count, Index slots);

  static Index elements(Index row_count, Index token_count, Index slots) {
    return 2 * row_count + token_count * (slots + 1);
  }

  Tensor token_of_row;  ///< [rows, 1]
  Tensor slot_of_row;   ///< [rows, 1], counting all tokens' slots.
  Tensor row_of_slot;   ///< [T, slots]
  Tensor sequences;     ///< [1, T], as in BalanceLoss.
};

/// Gives each slot a row. Rows are sorted by expert and then by token, with a shared expert's last.
/// Padding gets none.
///
/// The host sorts, since it needs the counts to size the products and the messages. That is its one
/// wait for the device in a layer.
class Dispatcher {
 public:
  Dispatcher(const ModelSetup& setup, Backend& backend);

  /// Writes `maps`, `counts` and this rank's line of `rows`. The batch may be empty.
  void sort(const RoutingActivations& routing, const MicroBatch& batch);

  /// After that.
  RowMaps maps(const RoutingActivations& routing, Index tokens) const;

 private:
  std::span<std::int32_t> own_rows(const RoutingActivations& routing) const;

  /// Calls visit(token, sequence, slot, expert) for each slot of each real token, in order.
  template <typename Visit>
  void for_slots(const MicroBatch& batch, const Visit& visit) const;

  const ModelSetup& setup_;
  Backend& backend_;
  ExpertSizes sizes_;
  std::vector<std::int32_t> choices_;
  std::vector<std::int32_t> maps_;
  std::vector<std::int32_t> next_row_;  ///< By expert.
};

}  // namespace anygrid
