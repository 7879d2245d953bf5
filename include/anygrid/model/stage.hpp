#pragma once

#include <memory>
#include <optional>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/model/buffers.hpp"
#include "anygrid/model/units.hpp"

namespace anygrid {

/// The groups of the same names in Grid. All but `tp` may be null where they have one rank.
struct StageGroups {
  Collectives* tp = nullptr;
  Collectives* cp = nullptr;
  Collectives* ep = nullptr;
  Collectives* cp_counts = nullptr;
  Collectives* ep_counts = nullptr;
};

/// The chunks of the model that one pipeline stage runs. Passes are collective over TP, CP and EP.
/// A replica that has no tokens in a round only serves its experts, but makes the same calls to the
/// optimizer.
class Stage {
 public:
  Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
        WeightSource& weights, GradientSink& gradients);
  /// A stage that runs no backward pass.
  Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
        WeightSource& weights);
  /// One whose setup may cut the sequences, or divide the experts.
  Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, const StageGroups& groups,
        WeightSource& weights, GradientSink& gradients);
  ~Stage();

  /// What a pass starts from and ends with: this rank's rows of the residual stream, or of its
  /// gradient. The pipeline carries them from chunk to chunk.
  Tensor input(const Action& action, const MicroBatch& batch) const;
  Tensor output(const Action& action, const MicroBatch& batch) const;

  /// The unit that a pass acquires first, for the one before it to announce as `then`.
  UnitId first_unit(const Action& action) const;

  /// The last chunk's forward pass stops before the final norm; its backward pass begins with that
  /// norm, the head and the loss. Gradients are those of the loss's sum, not its mean.
  void run(const Action& action, const MicroBatch& batch, std::optional<UnitId> then);

  /// The loss alone, after the last chunk's forward pass.
  void score(const MicroBatch& batch, std::optional<UnitId> then);

  /// A forward pass, followed in the last chunk by score().
  void evaluate(const Action& action, const MicroBatch& batch, std::optional<UnitId> then);

  /// run() and evaluate() for a micro-batch that is given as this rank's pairs.
  void run_pairs(const Action& action, std::span<const MicroBatch> pairs,
                 std::optional<UnitId> then);
  void evaluate_pairs(const Action& action, std::span<const MicroBatch> pairs,
                      std::optional<UnitId> then);

  /// The forward pass up to the batch's `logits`. The model must have one slice and one chunk.
  void predict(const MicroBatch& batch);

  /// Gives the balance loss its weight beside the sum over labels, and clears routing_sums().
  void begin_step(double labels_per_sample);

  /// Of this rank's backward passes since then: the balance losses of all sequences and layers, and
  /// how often each expert was chosen, [layers, experts]. They are exact, so ranks' sums add up in
  /// any order. Empty for a dense model.
  std::span<double> routing_sums();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace anygrid
