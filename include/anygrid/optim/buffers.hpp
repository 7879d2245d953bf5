#pragma once

#include <array>
#include <vector>

#include "anygrid/core/arena.hpp"
#include "anygrid/layout/detail/zigzag.hpp"
#include "anygrid/layout/schedule.hpp"
#include "anygrid/layout/state.hpp"

namespace anygrid {

/// How one rank keeps its state. Enough to size every buffer.
struct OptimizerSetup {
  const Layout& layout;
  GridPoint point;
  DType dtype = DType::f32;
  int zero_stage = 0;
  bool exact = false;

  /// If false, the state is only the weights, in the compute type and with no master copy. There
  /// are no gradients, so such an optimizer can only serve forward passes.
  bool trains = true;

  Index group_size = 1;  ///< Exact mode sums this many consecutive micro-batches first.
  Batch batch = {};      ///< Needed only with such groups.

  /// A replica's CP ranks are adjacent in the layout's DP axis. In exact mode, each of a
  /// micro-batch's pairs gives a term of its own.
  Zigzag zigzag = {};

  /// The replicas whose micro-batches each give one of this rank's units a term of its own.
  int senders = 1;

  /// How the same rank keeps its routed experts.
  OptimizerSetup for_experts() const;

  /// The rows of Gradient::flat.
  Index terms() const { return senders * zigzag.own_pairs().size(); }

  /// Whether each of those groups runs on one replica, which has one CP rank.
  bool keeps_groups() const { return batch.run > 1; }

  /// Whether a shard's owner sums each group, apart from the total.
  bool owner_sums_groups() const {
    return !keeps_groups() && group_size > 1 && group_size < batch.micro_batches();
  }

  /// Whether each micro-batch's gradient goes to its shard's owner at once. Without whole groups,
  /// exact mode needs that at every ZeRO stage, to add single terms in order.
  bool scatters_gradients() const { return zero_stage >= 2 || (exact && !keeps_groups()); }

  /// The elements that this rank updates.
  Range updated(const UnitState& unit) const {
    return zero_stage == 0 ? Range{0, unit.layout.size()} : unit.shard;
  }
};

/// Where a step's gradients for one unit are summed.
struct GradientSum {
  HeldRange held;
  Partition shards;

  /// Exact mode: the sum of the current group, over the whole unit if this replica keeps the group
  /// and otherwise over its shard. If it has only one group a step, this is `held` itself.
  Tensor group = {};
};

/// For checking bf16 weights against the master weights; empty where a rank keeps none.
struct RoundingScratch {
  Tensor narrow;     ///< [1, n] bf16
  Tensor wide;       ///< [1, n] float32
  Tensor checksums;  ///< [2 units, 2] uint64
};

/// What units pass through, one or two at a time.
struct Staging {
  std::array<Tensor, 2> gathered;  ///< ZeRO-3: the unit in use, and the next.
  std::array<Tensor, 2> scratch;   ///< A round's terms: those being written, and the last.
  Tensor inbox;                    ///< Exact mode: the other replicas' terms for this rank's shard.
};

struct OptimizerBuffers {
  RankState state;

  /// For each entry of `state`, all its weights in the compute type; empty under ZeRO-3. In float32
  /// they are the master weights themselves.
  std::vector<Tensor> compute;

  /// For each entry of `state`. In exact mode, a tied head on the embedding's stage has one more.
  std::vector<GradientSum> sums;

  /// By UnitId, for the units that this stage runs: the index in `state`, and in `sums`.
  std::vector<Index> state_of;
  std::vector<Index> sum_of;

  // The Staging of all units but those of experts.
  std::array<Tensor, 2> gathered;
  std::array<Tensor, 2> scratch;
  Tensor inbox;

  Tensor squares;  ///< The gradient norm's sum, or its bins.
  RoundingScratch rounding = {};
  Staging expert_staging = {};
};

OptimizerBuffers carve_optimizer(Arena& arena, const OptimizerSetup& setup);

}  // namespace anygrid
