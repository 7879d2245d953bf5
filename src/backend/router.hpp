#pragma once

#include <cstdint>

#include "anygrid/backend/backend.hpp"

/// Backend::route and route_backward for one token. They are a sliver of an expert layer's work, so
/// the CPU and the GPU share this scalar code, which is constexpr to be callable on both.
namespace anygrid {

/// Routing, as a kernel takes it.
class Router {
 public:
  explicit Router(const Routing& routing)
      : routing_(routing), experts_(routing.experts()), chosen_(routing.choices.cols) {}

  template <typename Exp>
  constexpr void route(Index token, const Exp& exp) const {
    float* scores = row<float>(routing_.scores, token);
    float highest = scores[0];
    for (Index e = 1; e < experts_; ++e) highest = scores[e] > highest ? scores[e] : highest;
    float sum = 0;
    for (Index e = 0; e < experts_; ++e) sum += scores[e] = exp(scores[e] - highest);
    for (Index e = 0; e < experts_; ++e) scores[e] /= sum;

    auto* choices = row<std::int32_t>(routing_.choices, token);
    float* weights = row<float>(routing_.weights, token);
    choose(choices, scores);
    float kept = 0;
    for (Index j = 0; j < chosen_; ++j) kept += weights[j] = scores[choices[j]];
    for (Index j = 0; j < chosen_ && routing_.normalises; ++j) weights[j] /= kept;
    if (!has_shared()) return;
    const float logit = scores[experts_];
    weights[chosen_] = 1 / (1 + exp(logit < -87 ? 87 : -logit));
  }

  /// Returns the token's term of BalanceLoss::total.
  constexpr double backward(Index token, const Tensor& all_dots, const BalanceLoss& balance) const {
    float* scores = row<float>(routing_.scores, token);
    const Index sequence = row<std::int32_t>(balance.sequences, 0)[token];
    if (sequence < 0) {
      for (Index e = 0; e < routing_.scores.cols; ++e) scores[e] = 0;
      return 0;
    }
    const float* loads = row<float>(balance.loads, sequence);
    const float* dots = row<float>(all_dots, token);
    const float* weights = row<float>(routing_.weights, token);
    float loss = 0;
    for (Index e = 0; e < experts_; ++e) loss += loads[e] * scores[e];
    float mean = 0;
    for (Index j = 0; j < chosen_; ++j) mean += dots[j];

    // Normalised weights are a softmax over the chosen logits alone.
    const float over_all = routing_.normalises ? 0 : mean;
    for (Index e = 0; e < experts_; ++e) scores[e] *= balance.scale * (loads[e] - loss) - over_all;
    const auto* choices = row<std::int32_t>(routing_.choices, token);
    for (Index j = 0; j < chosen_; ++j)
      scores[choices[j]] += dots[j] - weights[j] * (mean - over_all);
    if (has_shared()) scores[experts_] = dots[chosen_] * (1 - weights[chosen_]);

    constexpr double kRounder = 0x1.8p24;  // Its last place is 2^-28.
    return (loss + kRounder) - kRounder;
  }

 private:
  template <typename T>
  static constexpr T* row(const Tensor& tensor, Index index) {
    return static_cast<T*>(static_cast<void*>(tensor.data)) + index * tensor.stride;
  }

  constexpr bool has_shared() const { return routing_.scores.cols > experts_; }

  /// Each further expert ousts the weakest choice if it is stronger, so the list stays ascending.
  constexpr void choose(std::int32_t* choices, const float* scores) const {
    const auto find_weakest = [&] {
      Index weakest = 0;
      for (Index j = 1; j < chosen_; ++j) {
        if (scores[choices[j]] <= scores[choices[weakest]]) weakest = j;
      }
      return weakest;
    };
    for (Index j = 0; j < chosen_; ++j) choices[j] = static_cast<std::int32_t>(j);
    for (Index e = chosen_, weakest = find_weakest(); e < experts_; ++e) {
      if (!(scores[e] > scores[choices[weakest]])) continue;
      for (Index j = weakest; j + 1 < chosen_; ++j) choices[j] = choices[j + 1];
      choices[chosen_ - 1] = static_cast<std::int32_t>(e);
      weakest = find_weakest();
    }
  }

  Routing routing_;
  Index experts_;
  Index chosen_;
};

}  // namespace anygrid
