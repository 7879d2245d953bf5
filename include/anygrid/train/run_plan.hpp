#pragma once

#include <optional>

#include "anygrid/config/config.hpp"
#include "anygrid/core/findings.hpp"
#include "anygrid/layout/schedule.hpp"
#include "anygrid/model/setup.hpp"
#include "anygrid/optim/buffers.hpp"

namespace anygrid {

/// The grid for `ranks` ranks: the config's tp, cp and pp, and as many replicas as that leaves. If
/// the model cannot run on it, adds the reasons to `findings`.
std::optional<GridShape> choose_grid(const Config& config, int ranks, std::optional<int> dp,
                                     Findings& findings);

/// The number of tensor slices: tp, but in exact mode the same on every grid.
int slice_count(const Config& config, int tp);

/// The pairs of parts into which a sequence is cut: cp, but in exact mode the same on every grid.
int pair_count(const Config& config);

inline DpFactors dp_factors(const Config& config) {
  return {config.parallelism.cp, config.parallelism.ep};
}

/// How a config runs on a grid and a kind of device: what `plan` prints, and `train` carries out.
class RunPlan {
 public:
  /// `grid` is one that choose_grid accepts.
  RunPlan(Config config, GridShape grid, Device device);

  /// The same with the model's table, for a search among many plans.
  RunPlan(Config config, GridShape grid, Device device,
          std::shared_ptr<const ParameterTable> table);

  const Config& config() const { return config_; }
  const Layout& layout() const { return layout_; }
  GridShape grid() const { return layout_.grid(); }
  Device device() const { return device_; }

  /// The two factors of grid().dp.
  int cp() const { return config_.parallelism.cp; }
  int replicas() const { return grid().dp / cp(); }
  int ep() const { return config_.parallelism.ep; }  ///< It divides replicas().
  Zigzag zigzag(GridPoint point) const;

  // The settings in force, which the grid or the device may have overruled.
  DType dtype() const { return device_ == Device::cpu ? DType::f32 : config_.dtype; }
  int zero_stage() const { return grid().dp == 1 ? 0 : config_.optimizer.zero_stage; }
  bool sequence_parallel() const;

  Batch batch() const;
  Schedule schedule(int stage) const;
  ModelSetup model_setup(GridPoint point) const;
  OptimizerSetup optimizer_setup(GridPoint point) const;

  /// Says where the run departs from what the config asks, or wastes ranks.
  void remark(Findings& findings) const;

 private:
  Config config_;
  Layout layout_;
  Device device_;
};

}  // namespace anygrid
