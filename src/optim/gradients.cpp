#include "gradients.hpp"

#include <utility>

#include "anygrid/core/error.hpp"
#include "reduction.hpp"

namespace anygrid {
namespace {

/// The normal mode under ZeRO-0 and 1: a replica adds up its own rounds, and reduces a unit after
/// its last.
class AccumulatedGradients final : public Gradients {
 public:
  AccumulatedGradients(const Family& family, Index rounds, Backend& backend)
      : buffers_(family.buffers),
        backend_(backend),
        dp_(family.replicas),
        needs_whole_(family.setup.zero_stage == 0),
        progress_(buffers_.sums.size()) {
    for (const Index sum : buffers_.sum_of) {
      if (sum >= 0) progress_[sum].passes += rounds;
    }
  }

  Gradient open(UnitId unit) override {
    const Index sum = buffers_.sum_of[unit];
    return {buffers_.sums[sum].held.values, std::exchange(progress_[sum].next_write, Write::add)};
  }

  void gradients_ready(UnitId unit) override {
    const GradientSum& sum = buffers_.sums[buffers_.sum_of[unit]];
    Progress& progress = progress_[buffers_.sum_of[unit]];
    if (++progress.done < progress.passes) return;
    if (progress.next_write == Write::replace) backend_.zero(sum.held.values);  // An idle replica.
    progress.reduction = needs_whole_ ? dp_.all_reduce(sum.held.values)
                                      : dp_.reduce_scatter(sum.held.values, sum.shards);
  }

  void finish() override {
    for (Progress& progress : progress_) {
      progress.reduction.wait();
      progress = {.passes = progress.passes};
    }
  }

 private:
  struct Progress {
    Index passes = 0;  ///< In a step; a tied matrix has two in each round.
    Index done = 0;
    Write next_write = Write::replace;
    Pending reduction;
  };

  const OptimizerBuffers& buffers_;
  Backend& backend_;
  Collectives& dp_;
  bool needs_whole_;
  std::vector<Progress> progress_;
};

/// Gradients that pass through scratch a unit at a time, and are summed by their shards' owners.
class OwnedGradients : public Gradients {
 public:
  OwnedGradients(const Family& family, Index rounds, Backend& backend)
      : family_(family),
        buffers_(family.buffers),
        backend_(backend),
        dp_(family.replicas),
        reduction_(make_reduction(family, rounds, backend)) {}

  Gradient open(UnitId unit) final {
    ensure(!open_unit_, "one unit at a time is open, since they share the scratch");
    open_unit_ = unit;
    return {place_for(buffers_.sum_of[unit]), Write::replace};
  }

  void gradients_ready(UnitId unit) final {
    ensure(open_unit_.value_or(unit) == unit, "the open unit is the next to be ready");
    const Index sum = buffers_.sum_of[unit];
    const Tensor gradient = place_for(sum);
    if (!open_unit_) backend_.zero(gradient);  // No tokens here, and adding +0 changes no bit.
    open_unit_.reset();
    take(sum, gradient);
  }

  void finish() final {
    reduction_->finish();
    if (!family_.are_experts && buffers_.sums.size() > buffers_.state.size())
      add_head_to_embedding();
    for (std::size_t at = 0; family_.setup.zero_stage == 0 && at < buffers_.state.size(); ++at) {
      if (family_.has(buffers_.state[at].unit))
        dp_.all_gather(buffers_.sums[at].held.values, buffers_.sums[at].shards).wait();
    }
  }

 protected:
  /// Where this round's gradient is written.
  virtual Tensor place_for(Index sum) = 0;
  virtual void take(Index sum, Tensor gradient) = 0;

  Tensor scratch_for(Index sum, int which) const {
    return family_.staging.scratch[which].matrix(family_.setup.terms(),
                                                 buffers_.sums[sum].shards.total());
  }

  Family family_;
  const OptimizerBuffers& buffers_;
  Backend& backend_;
  Collectives& dp_;
  std::unique_ptr<Reduction> reduction_;

 private:
  void add_head_to_embedding() {
    const GradientSum& embedding = buffers_.sums[buffers_.sum_of[ParameterTable::embedding_unit()]];
    const Range shard = embedding.shards[dp_.rank()];
    const Tensor sum = embedding.held.part(shard);
    backend_.add(sum, sum, buffers_.sums.back().held.part(shard));
  }

  std::optional<UnitId> open_unit_;
};

/// ZeRO-2, ZeRO-3, and exact mode without whole groups: each round's gradient is sent at once.
class ScatteredGradients final : public OwnedGradients {
 public:
  using OwnedGradients::OwnedGradients;

 private:
  Tensor place_for(Index sum) override { return scratch_for(sum, current_); }

  void take(Index sum, Tensor gradient) override {
    reduction_->complete();
    reduction_->start(sum, gradient);
    if (dp_.size() == 1) reduction_->complete();  // A lone replica has one scratch buffer.
    current_ = 1 - current_;
  }

  int current_ = 0;
};

/// Exact mode with whole groups: a replica folds the rounds of a group, and sends their sum. A
/// product that added to the sum itself would round once for each block of its depth.
class GroupedGradients final : public OwnedGradients {
 public:
  using OwnedGradients::OwnedGradients;

 private:
  bool begins_group(Index sum) const { return rounds_[sum] % family_.setup.group_size == 0; }

  Tensor place_for(Index sum) override {
    if (!begins_group(sum) || family_.setup.zigzag.is_cut()) return scratch_for(sum, 0);
    if (sum == last_sent_) reduction_->complete();
    return buffers_.sums[sum].group;
  }

  void take(Index sum, Tensor gradient) override {
    const Tensor group = buffers_.sums[sum].group;
    if (gradient.data != group.data) {
      if (sum == last_sent_) reduction_->complete();
      backend_.fold(group, gradient, begins_group(sum) ? Write::replace : Write::add);
    }
    rounds_[sum] = (rounds_[sum] + 1) % family_.setup.batch.rounds();
    if (!begins_group(sum)) return;
    reduction_->complete();
    reduction_->start(sum, group);
    last_sent_ = sum;
  }

  std::vector<Index> rounds_ = std::vector<Index>(buffers_.sums.size());  ///< Done in this step.
  Index last_sent_ = -1;
};

std::unique_ptr<Gradients> gradients_of(const Family& family, Index rounds, Backend& backend) {
  if (family.setup.scatters_gradients())
    return std::make_unique<ScatteredGradients>(family, rounds, backend);
  if (family.setup.keeps_groups())
    return std::make_unique<GroupedGradients>(family, rounds, backend);
  return std::make_unique<AccumulatedGradients>(family, rounds, backend);
}

class GradientsByFamily final : public Gradients {
 public:
  GradientsByFamily(const Family& dense, const Family& experts, Index rounds, Backend& backend)
      : table_(dense.setup.layout.table()),
        dense_(gradients_of(dense, rounds, backend)),
        experts_(gradients_of(experts, rounds, backend)) {}

  Gradient open(UnitId unit) override { return of(unit).open(unit); }
  void gradients_ready(UnitId unit) override { of(unit).gradients_ready(unit); }

  void finish() override {
    experts_->finish();
    dense_->finish();
  }

 private:
  Gradients& of(UnitId unit) const { return table_.holds_experts(unit) ? *experts_ : *dense_; }

  const ParameterTable& table_;
  std::unique_ptr<Gradients> dense_;
  std::unique_ptr<Gradients> experts_;
};

}  // namespace

std::unique_ptr<Gradients> make_gradients(const Family& dense, const Family& experts, Index rounds,
                                          Backend& backend) {
  return std::make_unique<GradientsByFamily>(dense, experts, rounds, backend);
}

}  // namespace anygrid
