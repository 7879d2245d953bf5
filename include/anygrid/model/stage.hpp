#pragma once

#include <memory>
#include <optional>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/model/buffers.hpp"
#include "anygrid/model/units.hpp"

namespace anygrid {

class Ends;
class Layer;
class TensorParallel;

/// The chunks of the model that one pipeline stage runs. Passes are collective over TP. For an
/// empty micro-batch they compute nothing, but make the same calls to the optimizer.
class Stage {
 public:
  Stage(const ModelSetup& setup, ModelBuffers buffers, Backend& backend, Collectives& tp,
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

 private:
  void forward(int chunk, const MicroBatch& batch, std::optional<UnitId> then);
  void backward(int chunk, const MicroBatch& batch, std::optional<UnitId> then);
  void head_backward(const MicroBatch& batch);
  Tensor prepare_head(const MicroBatch& batch, std::optional<UnitId> then);

  /// Runs work(gradient) unless the micro-batch is empty, and hands the gradient over.
  template <typename Work>
  void differentiate(UnitId unit, const MicroBatch& batch, const Work& work);

  const ChunkActivations& activations(int chunk, const MicroBatch& batch) const;
  Tensor residual(int chunk, Index position, const MicroBatch& batch) const;
  Tensor chunk_output(int chunk, const MicroBatch& batch) const;
  int last_chunk() const { return setup_.layout.chunks() - 1; }

  ModelSetup setup_;
  ModelBuffers buffers_;
  WeightSource& weights_;
  GradientSink& gradients_;
  std::unique_ptr<TensorParallel> tp_;
  std::unique_ptr<Layer> layer_;
  std::unique_ptr<Ends> ends_;
};

}  // namespace anygrid
