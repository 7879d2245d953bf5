#include "weights.hpp"

namespace anygrid {
namespace {

/// ZeRO-0 to 2. Updated shards spread while the next step's first layers already run.
class WholeWeights final : public Weights {
 public:
  WholeWeights(const OptimizerBuffers& buffers, Collectives& dp, bool updates_shards)
      : buffers_(buffers),
        dp_(dp),
        updates_shards_(updates_shards),
        spreading_(buffers.state.size()) {}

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
  GatheredWeights(const OptimizerBuffers& buffers, Backend& backend, Collectives& dp)
      : buffers_(buffers), backend_(backend), dp_(dp) {}

  Tensor acquire(UnitId unit, std::optional<UnitId> next) override {
    const Index index = buffers_.state_of[unit];
    if (held_[current_] != index) current_ = 1 - current_;
    fetch(current_, index);
    if (next && buffers_.state_of[*next] != index) fetch(1 - current_, buffers_.state_of[*next]);
    arriving_[current_].wait();
    return buffers_.gathered[current_];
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
    const Tensor whole = buffers_.gathered[buffer].elements({0, unit.layout.size()});
    arriving_[buffer].wait();
    backend_.copy(whole.elements(unit.shard), unit[Slot::weights].values);
    arriving_[buffer] = dp_.all_gather(whole, unit.layout.shards);
    held_[buffer] = index;
  }

  const OptimizerBuffers& buffers_;
  Backend& backend_;
  Collectives& dp_;
  std::array<Index, 2> held_ = {kNothing, kNothing};
  std::array<Pending, 2> arriving_;
  int current_ = 0;
};

}  // namespace

std::unique_ptr<Weights> make_weights(const OptimizerSetup& setup, const OptimizerBuffers& buffers,
                                      Backend& backend, Collectives& dp) {
  if (setup.zero_stage == 3) return std::make_unique<GatheredWeights>(buffers, backend, dp);
  return std::make_unique<WholeWeights>(buffers, dp, setup.zero_stage > 0);
}

}  // namespace anygrid
