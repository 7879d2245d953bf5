#include <atomic>

#include "../../router.hpp"
#include "threads.hpp"

namespace anygrid::cpu {

void route(const Team& team, const Routing& routing) {
  const Router router(routing);
  for_ranges(team, routing.scores.rows, 1, 16 * routing.scores.size(), [&](Range tokens) {
    for (Index token = tokens.begin; token < tokens.end; ++token)
      router.route(token, [](float x) { return exp(splat(x))[0]; });
  });
}

void route_backward(const Team& team, const Routing& routing, Tensor dots,
                    const BalanceLoss& balance) {
  const Router router(routing);
  for_ranges(team, routing.scores.rows, 1, 4 * routing.scores.size(), [&](Range tokens) {
    double loss = 0;
    for (Index token = tokens.begin; token < tokens.end; ++token)
      loss += router.backward(token, dots, balance);
    std::atomic_ref(*balance.total.as<double>()) += loss;
  });
}

void gather_rows(const Team& team, Tensor out, Tensor in, Tensor picks, Tensor weights) {
  for_rows(team, out, [&](Index row) {
    float* sum = out.row<float>(row);
    const float* so_far = nullptr;
    for (Index j = 0; j < picks.cols; ++j) {
      const Index pick = picks.row<std::int32_t>(row)[j];
      if (pick < 0) continue;
      const float* term = in.row<float>(pick);
      const Floats weight = splat(weights.empty() ? 1 : weights.row<float>(row)[j]);
      for_vectors({0, out.cols}, [=](auto at) {
        at.set(sum, fma(weight, at.get(term), so_far != nullptr ? at.get(so_far) : Floats{}));
      });
      so_far = sum;
    }
    if (so_far == nullptr) std::memset(sum, 0, out.cols * sizeof(float));
  });
}

void dot_rows(const Team& team, Tensor out, Tensor a, Tensor b) {
  for_rows(team, a, [&](Index row) {
    const float* left = a.row<float>(row);
    const float* right = b.row<float>(row);
    Chains sums = {};
    for_chains(a.cols, [&](auto at, Index chain) {
      sums[chain] = fma(at.get(left), at.get(right), sums[chain]);
    });
    *out.row<float>(row) = sum_of(sums);
  });
}

}  // namespace anygrid::cpu
