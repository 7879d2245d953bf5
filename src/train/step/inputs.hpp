#pragma once

#include <vector>

#include "anygrid/train/trainer.hpp"

namespace anygrid {

/// A pass is that over one round's micro-batch, or over one of this rank's pairs of it.
struct InputBuffers {
  Tensor samples;    ///< [2 or 3, passes T] int32: tokens, labels and perhaps document starts.
  Tensor positions;  ///< [local pairs, T] int32
  Tensor losses;     ///< [1, k passes] float64: for each pass, its k sums.
};

/// A pass's sums: its loss and, if that has a z-loss in it, its cross-entropy alone.
Index sums_per_pass(const RunPlan& plan);

InputBuffers allocate_inputs(Arena& arena, const RunPlan& plan, GridPoint point);

/// This rank's tokens of its replica's micro-batches of one step, and their losses.
class Inputs {
 public:
  Inputs(const RunPlan& plan, GridPoint point, const InputBuffers& buffers, Backend& backend);

  /// Takes in a batch of `samples`, at most the global batch. Returns the unmasked labels among
  /// this rank's tokens, on the first or the last stage.
  Index load(Index samples, const SampleReader& read);

  /// Of all replicas, in the batch last loaded.
  Index samples() const { return batch_.samples; }

  /// In each of these rounds some replica has a micro-batch, so all replicas take part.
  Index rounds() const { return batch_.rounds(); }

  /// This rank's pairs of a round, until the next call. They have no tokens if this replica has no
  /// micro-batch in that round.
  std::span<const MicroBatch> micro_batch(Index round) const;

  /// Writes each of this rank's loss sums in its row of `losses`, [micro-batches pairs, k]. For the
  /// last stage, once its passes are done.
  void report(std::span<double> losses);

 private:
  enum Row { tokens, labels, document_starts };

  Index pass_of(Index round, Index local_pair) const {
    return round * zigzag_.own_pairs().size() + local_pair;
  }

  /// Where a pass begins in a row of the samples.
  Index first_of(Row row, Index pass) const {
    return row * buffers_.samples.cols + pass * buffers_.positions.cols;
  }

  /// Keeps this rank's parts of `sample_`, and returns their unmasked labels.
  Index keep_own_parts(Index round, Index sequence);
  MicroBatch pair_of(Index round, Index local_pair) const;

  Batch step_batch_;
  Batch batch_;
  Zigzag zigzag_;
  int replica_;
  Index sums_;
  bool reads_samples_;
  InputBuffers buffers_;
  Backend& backend_;
  std::vector<std::int32_t> sample_;  ///< [rows of `samples`, length]
  std::vector<std::int32_t> host_samples_;
  std::vector<std::int32_t> padding_;  ///< [rounds, micro-batch size]
  std::vector<double> host_losses_;
  mutable std::vector<MicroBatch> pairs_;
};

}  // namespace anygrid
