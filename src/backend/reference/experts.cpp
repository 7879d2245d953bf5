// Top-k routing (Shazeer et al. 2017, arXiv:1701.06538) with the balance loss of Switch
// Transformers (Fedus et al. 2021, arXiv:2101.03961).

#include <numeric>

#include "array.hpp"
#include "reference.hpp"

namespace anygrid {

using namespace float64;

void ReferenceBackend::route(const Routing& routing) {
  const Index experts = routing.experts();
  const Index k = routing.choices.cols;
  for (Index t = 0; t < routing.scores.rows; ++t) {
    Row scores = load(rows(routing.scores, t));
    scores.head(experts) = (scores.head(experts) - scores.head(experts).maxCoeff()).exp();
    scores.head(experts) /= scores.head(experts).sum();
    std::vector<std::int32_t> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](Index e) { return scores[e]; });
    order.resize(k);
    std::ranges::sort(order);

    Row weights(routing.weights.cols);
    for (Index j = 0; j < k; ++j) weights[j] = scores[order[j]];
    if (routing.normalises) weights.head(k) /= weights.head(k).sum();
    if (weights.size() > k) weights[k] = 1 / (1 + std::exp(-scores[experts]));
    store(rows(routing.scores, t), scores);
    store(rows(routing.weights, t), weights);
    std::ranges::copy(order, routing.choices.row<std::int32_t>(t));
  }
}

// By the chain rule, through the scores.
void ReferenceBackend::route_backward(const Routing& routing, Tensor dots,
                                      const BalanceLoss& balance) {
  const Index experts = routing.experts();
  const Index k = routing.choices.cols;
  for (Index t = 0; t < routing.scores.rows; ++t) {
    Row dlogits = Row::Zero(routing.scores.cols);
    if (const Index sequence = integer(balance.sequences, t); sequence >= 0) {
      const Row scores = load(rows(routing.scores, t).col_range({0, experts}));
      const Row weights = load(rows(routing.weights, t));
      const Row dot = load(rows(dots, t));
      const Row loads = load(rows(balance.loads, sequence));
      Row terms = balance.scale * loads * scores;  // Each score times its gradient.
      for (Index j = 0; j < k; ++j) {
        terms[integer(rows(routing.choices, t), j)] +=
            dot[j] - (routing.normalises ? weights[j] * dot.head(k).sum() : 0);
      }
      dlogits.head(experts) = terms - scores * terms.sum();
      if (weights.size() > k) dlogits[experts] = dot[k] * (1 - weights[k]);
      store(balance.total, Array::Constant(1, 1, (loads * scores).sum()), Write::add);
    }
    store(rows(routing.scores, t), dlogits);
  }
}

void ReferenceBackend::gather_rows(Tensor out, Tensor in, Tensor picks, Tensor weights) {
  const Array factors = weights.empty() ? Array::Ones(picks.rows, picks.cols) : load(weights);
  Array sums = Array::Zero(out.rows, out.cols);
  for (Index i = 0; i < out.rows; ++i) {
    for (Index j = 0; j < picks.cols; ++j) {
      const Index pick = integer(rows(picks, i), j);
      if (pick >= 0) sums.row(i) += factors(i, j) * load(rows(in, pick));
    }
  }
  store(out, sums);
}

void ReferenceBackend::dot_rows(Tensor out, Tensor a, Tensor b) {
  store(out, (load(a) * load(b)).rowwise().sum());
}

}  // namespace anygrid
