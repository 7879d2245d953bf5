#pragma once

#include "anygrid/model/stage.hpp"
#include "model/unit_pass.hpp"
#include "sizes.hpp"

// The balance loss of Switch Transformers (Fedus et al. 2021, arXiv:2101.03961), taken on each
// sequence alone as in DeepSeek-V3 (arXiv:2412.19437), so that no grid or micro-batch size changes
// it. For s tokens, of which c_i chose expert i, it is E sum_i c_i P_i / s^2, where P_i is the sum
// of their scores for that expert.
namespace anygrid {

class Balance {
 public:
  /// `cp_counts` may be null if cp is 1.
  Balance(const ModelSetup& setup, Backend& backend, Collectives* cp_counts,
          const ExpertBuffers& buffers);

  void begin_step(double labels_per_sample);

  /// Takes the counts of all parts of the sequences, for the backward pass of model layer `layer`,
  /// which is number `at` of its chunk. Collective over CP.
  void begin_backward(Index layer, Index at, UnitPasses passes);

  /// After that, for one of the passes.
  BalanceLoss loss(Tensor sequences) const {
    return {buffers_.loads, sequences, scale_, buffers_.balance};
  }

  /// As Stage::routing_sums.
  std::span<double> sums();

 private:
  const ModelConfig& model_;
  Backend& backend_;
  Collectives* cp_counts_;
  const ExpertBuffers& buffers_;
  float scale_ = 0;
  std::vector<float> loads_;
  std::vector<double> sums_;
};

/// The mean balance loss, from all ranks' sums for a step.
double mean_balance_loss(std::span<const double> sums, const ModelConfig& model, Index samples);

/// The largest share of a layer's choices that one expert had.
double busiest_expert_share(std::span<const double> sums, const ModelConfig& model);

}  // namespace anygrid
