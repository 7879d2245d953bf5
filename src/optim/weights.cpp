#include "weights.hpp"

namespace anygrid {
namespace {

/// ZeRO-0 to 2. Updated shards spread while the next step's first layers already run.
class WholeWeights final : public Weights {
 public:
  explicit WholeWeights(const Family& family)
      : buffers_(family.buffers),
        dp_(family.replicas),
        updates_shards_(family.setup.zero_stage > 0),
        spreading_(buffers_.state.size()) {}

  Tensor acquire(UnitId unit, std::optional<UnitId> /*next*/) override {
    const Index index = buffers_.state_of[unit];
    spreading_[index].wait();
    return buffers_.compute[index];
  }

  void changed(Index index) override {
    if (updates_shards_)
      spreading_[index] =
          dp_.all_gather(buffers_.compute[index], buffers_.state[index].layout.shards);
  }

  void settle() override {
    for (Pending& pending : spreading_) pending.wait();
  }

 private:
  const OptimizerBuffers& buffers_;
  Collectives& dp_;
  bool updates_shards_;
  std::vector<Pending> spreading_;
};

/// ZeRO-3. One buffer has the unit in use, while the next unit arrives in the other.
class GatheredWeights final : public Weights {
 public:
  GatheredWeights(const Family& family, Backend& backend)
      : buffers_(family.buffers),
        gathered_(family.staging.gathered),
        backend_(backend),
        dp_(family.replicas) {}

  Tensor acquire(UnitId unit, std::optional<UnitId> next) override {
    const Index index = buffers_.state_of[unit];
    if (held_[current_] != index) current_ = 1 - current_;
    fetch(current_, index);
    if (next && buffers_.state_of[*next] != index) fetch(1 - current_, buffers_.state_of[*next]);
    arriving_[current_].wait();
    return gathered_[current_];
  }

  void changed(Index /*index*/) override { held_ = {kNothing, kNothing}; }

  void settle() override {
    for (Pending& pending : arriving_) pending.wait();
  }

 private:
  static constexpr Index kNothing = -1;

  void fetch(int buffer, Index index) {
    if (held_[buffer] == index) return;
    const UnitState& unit = buffers_.state[index];
    const Tensor whole = gathered_[buffer].elements({0, unit.layout.size()});
    arriving_[buffer].wait();
    backend_.copy(whole.elements(unit.shard), unit[Slot::weights].values);
    arriving_[buffer] = dp_.all_gather(whole, unit.layout.shards);
    held_[buffer] = index;
  }

  const OptimizerBuffers& buffers_;
  std::array<Tensor, 2> gathered_;
  Backend& backend_;
  Collectives& dp_;
  std::array<Index, 2> held_ = {kNothing, kNothing};
  std::array<Pending, 2> arriving_;
  int current_ = 0;
};

std::unique_ptr<Weights> weights_of(const Family& family, Backend& backend) {
  if (family.setup.zero_stage == 3) return std::make_unique<GatheredWeights>(family, backend);
  return std::make_unique<WholeWeights>(family);
}

class WeightsByFamily final : public Weights {
 public:
  WeightsByFamily(const Family& dense, const Family& experts, Backend& backend)
      : table_(dense.setup.layout.table()),
        state_(dense.buffers.state),
        dense_(weights_of(dense, backend)),
        experts_(weights_of(experts, backend)) {}

  Tensor acquire(UnitId unit, std::optional<UnitId> next) override {
    return of(unit).acquire(unit, next);
  }

  void changed(Index index) override { of(state_[index].unit).changed(index); }

  void settle() override {
    dense_->settle();
    experts_->settle();
  }

 private:
  Weights& of(UnitId unit) const { return table_.holds_experts(unit) ? *experts_ : *dense_; }

  const ParameterTable& table_;
  const RankState& state_;
  std::unique_ptr<Weights> dense_;
  std::unique_ptr<Weights> experts_;
};

}  // namespace

std::unique_ptr<Weights> make_weights(const Family& dense, const Family& experts,
                                      Backend& backend) {
  return std::make_unique<WeightsByFamily>(dense, experts, backend);
}

}  // namespace anygrid
