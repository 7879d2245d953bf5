#include "balance.hpp"

#include <numeric>

namespace anygrid {

Balance::Balance(const ModelSetup& setup, Backend& backend, Collectives* cp_counts,
                 const ExpertBuffers& buffers)
    : model_(setup.model()),
      backend_(backend),
      cp_counts_(cp_counts),
      buffers_(buffers),
      loads_(buffers.loads.size()),
      sums_(1 + model_.layers * model_.experts.count) {
  begin_step(static_cast<double>(setup.length));
}

// The loss is a mean over sequences and layers, but the optimizer divides by the labels.
void Balance::begin_step(double labels_per_sample) {
  scale_ = static_cast<float>(model_.experts.balance_coefficient * labels_per_sample /
                              static_cast<double>(model_.expert_layers()));
  std::ranges::fill(sums_, 0);
  backend_.zero(buffers_.balance);
}

void Balance::begin_backward(Index layer, Index at, UnitPasses passes) {
  const Index experts = model_.experts.count;
  std::ranges::fill(loads_, 0);
  for (const UnitPass& pass : passes) {
    const std::vector<float>& counts = pass.chunk.layers[at].routing.counts;
    for (Index i = 0; i < std::ssize(counts); ++i) {
      loads_[i] += counts[i];
      sums_[1 + layer * experts + i % experts] += counts[i];
    }
  }
  if (cp_counts_ != nullptr) cp_counts_->all_reduce(view_of(loads_)).wait();  // Whole numbers.
  for (auto first = loads_.begin(); first != loads_.end(); first += experts) {
    const double tokens = std::max(
        std::reduce(first, first + experts, 0.0) / static_cast<double>(model_.experts.per_token),
        1.0);
    for (float& load : std::span(first, experts))
      load = static_cast<float>(static_cast<double>(experts) * load / (tokens * tokens));
  }
  backend_.upload(buffers_.loads.matrix(1, buffers_.loads.size()), view_of(loads_));
}

std::span<double> Balance::sums() {
  // A stage may have only dense layers.
  if (!buffers_.balance.empty())
    backend_.download(view_of(sums_).elements({0, 1}), buffers_.balance);
  return sums_;
}

double mean_balance_loss(std::span<const double> sums, const ModelConfig& model, Index samples) {
  return sums[0] / static_cast<double>(samples * model.expert_layers());
}

double busiest_expert_share(std::span<const double> sums, const ModelConfig& model) {
  // Every expert layer has the same number of choices.
  const double all = std::reduce(sums.begin() + 1, sums.end());
  return std::ranges::max(sums.subspan(1)) * static_cast<double>(model.expert_layers()) / all;
}

}  // namespace anygrid
