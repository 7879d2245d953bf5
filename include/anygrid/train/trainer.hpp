#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anygrid/comm/grid.hpp"
#include "anygrid/data/sample.hpp"
#include "anygrid/train/run_plan.hpp"

namespace anygrid {

/// Fills in the sample with this number.
using SampleReader = std::function<void(Index number, Sample out)>;

/// A loss summed over labels.
struct Score {
  double sum = 0;
  Index labels = 0;
  double mean() const { return sum / static_cast<double>(std::max<Index>(labels, 1)); }

  std::optional<double> z_sum = {};  ///< The z-loss, with its coefficient, if it is enabled.
  std::optional<double> z_mean() const {
    if (!z_sum) return {};
    return Score{*z_sum, labels}.mean();
  }
};

/// Where this rank's time went. What is left of the total is compute.
struct StepTimes {
  double total = 0;
  double tp = 0;
  double dp = 0;
  double pipeline = 0;
  double cp = 0;
  double ep = 0;
  double compute() const { return std::max(total - tp - dp - pipeline - cp - ep, 0.0); }
};

/// Of a layer, the embedding, the final norm or the head.
struct LayerNorms {
  std::string name;  ///< Such as "model.layers.3".
  double gradient = 0;
  double weights = 0;  ///< Before the update.
};

/// How evenly a step's tokens chose their experts.
struct ExpertLoad {
  double balance_loss = 0;   ///< Without its coefficient, and no part of StepResult::loss.
  double busiest_share = 0;  ///< Of a layer's choices, in the layer where it is largest.
};

struct StepResult {
  double loss = 0;
  double gradient_norm = 0;  ///< Before clipping.
  double rate = 0;
  StepTimes times;
  std::optional<double> z_loss = {};  ///< Its part of `loss`, if it is enabled.

  /// No update was made. For a step of tokens.skip_steps, the loss and the norm are NaN.
  bool skipped = false;
  std::vector<LayerNorms> layers = {};  ///< On the steps of logging.layer_statistics_interval.
  std::optional<ExpertLoad> experts = {};
};

/// The mean cross-entropy of one validation dataset.
struct DatasetLoss {
  std::string name;
  double loss = 0;
};

/// Evaluation keeps only the weights, in the compute type, and what a forward pass needs.
enum class Work { training, evaluation };

/// Counts the buffers that a Trainer at `point` allocates; by default, for training.
Arena count_buffers(const RunPlan& plan, GridPoint point);
Arena count_buffers(const RunPlan& plan, GridPoint point, Work work);

/// One rank's model, optimizer and memory. All calls are collective over the grid and throw on all
/// ranks alike; a step allocates nothing.
class Trainer {
 public:
  /// The state is zero until it is filled and shared. The arguments must outlive the trainer.
  Trainer(const RunPlan& plan, const Grid& grid, Backend& backend);

  /// The same for either kind of work. One for evaluation takes no step.
  Trainer(const RunPlan& plan, const Grid& grid, Backend& backend, Work work);
  ~Trainer();

  /// At rest, and fit to be saved: after a step, it throws if a rank's bf16 weights have gone
  /// astray.
  const RankState& state();

  /// Call once each rank has filled its shards of state().
  void share_state();

  /// Training step number `step`, which is update number `adam_step` of the moments. If the loss or
  /// the gradient is not finite, throws and leaves the state as it was. A step that the config
  /// skips leaves it too.
  StepResult step(Index step, Index adam_step, const SampleReader& read);

  /// The cross-entropy of samples 0 to `samples` - 1, with any z-loss beside it and not in it.
  Score evaluate(Index samples, const SampleReader& read);

 private:
  struct Parts;

  bool reports() const;

  /// Takes in a batch. All ranks learn its number of labels, before any pass.
  Index load(Index samples, const SampleReader& read);

  /// Adds the loaded batch's losses in the order of its micro-batches. Only those of training
  /// include the z-loss.
  void add_losses(Score& score, Work work);
  StepTimes take_waits();
  std::optional<ExpertLoad> measure_experts();
  std::vector<LayerNorms> measure_layers(double labels);

  const RunPlan& plan_;
  const Grid& grid_;
  Backend& backend_;
  Arena arena_;
  std::unique_ptr<Parts> parts_;
  std::vector<double> losses_;  ///< The sums of each micro-batch of a step, pair by pair.
  bool is_busy_ = false;        ///< In the passes of a step.
  Work work_;
  bool is_checked_ = true;  ///< No step was taken since state().
};

}  // namespace anygrid
