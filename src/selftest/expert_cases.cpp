// The cases of the operations that only a mixture of experts has.

#include <array>

#include "anygrid/core/hash.hpp"
#include "operations.hpp"

namespace anygrid::checks {
namespace {

struct RouterCase {
  Index tokens, experts, per_token, shared;
  bool normalises;
};

constexpr std::array<RouterCase, 6> kRouters = {{{0, 4, 2, 0, false},
                                                 {3, 1, 1, 1, false},
                                                 {7, 5, 5, 0, true},
                                                 {13, 60, 4, 1, false},
                                                 {9, 8, 2, 1, true},
                                                 {301, 128, 8, 0, true}}};

void try_router(Trial& trial, int number) {
  const RouterCase sizes = kRouters[number];
  // Logits are either equal, which is common, or too far apart for rounding to change a choice.
  const auto logit = [](Index i) { return 0.25 * static_cast<double>(mix(i + 1) % 23) - 3; };
  const auto routed = [&] {
    const Routing routing{
        trial.filled(Kind::f32, sizes.tokens, sizes.experts + sizes.shared, logit),
        trial.filled(Kind::i32, sizes.tokens, sizes.per_token, [](Index) { return -1.0; }),
        trial.output(sizes.tokens, sizes.per_token + sizes.shared, Write::replace, Kind::f32),
        sizes.normalises};
    trial.backend().route(routing);
    return routing;
  };
  routed();
  const Routing routing = routed();
  const BalanceLoss balance{
      trial.filled(Kind::f32, 3, sizes.experts, [](Index i) { return 0.125 * (i % 7); }),
      trial.filled(Kind::i32, 1, sizes.tokens, [](Index i) { return i % 5 == 4 ? -1.0 : i % 3; }),
      0.7F, trial.filled(Kind::f64, 1, 1, [](Index) { return 0.5; })};
  trial.backend().route_backward(
      routing, trial.random(sizes.tokens, routing.weights.cols, 1, Kind::f32), balance);
}

// Rows, their width, and picks for each.
constexpr std::array<std::array<Index, 3>, 6> kGathers = {
    {{0, 8, 1}, {9, 1, 1}, {7, 37, 3}, {5, 64, 1}, {3, 2056, 2}, {131, 515, 9}}};

void try_rows(Trial& trial, int number) {
  const auto [rows, cols, each] = kGathers[number];
  constexpr Index kSources = 6;
  const Tensor picks = trial.filled(Kind::i32, rows, each, [](Index i) {
    return static_cast<double>(mix(i + 1) % (kSources + 2)) - 2;
  });
  const Tensor weights = trial.random(rows, each, 1, Kind::f32);
  for (const Kind kind : {Kind::compute, Kind::f32}) {
    const Tensor in = trial.random(kSources, cols, 1, kind);
    for (const Tensor& by : {weights, Tensor{}})
      trial.backend().gather_rows(trial.output(rows, cols, Write::replace, kind), in, picks, by);
  }
  const Tensor a = trial.random(rows, cols);
  const Tensor b = trial.random(rows, cols);
  trial.backend().dot_rows(trial.output(rows, 1, Write::replace, Kind::f32), a, b);
}

}  // namespace

Operation router_cases() {
  return {"router, both ways", Precision::rounded, kRouters.size(), try_router};
}

Operation row_cases() {
  return {"gather_rows, dot_rows", Precision::rounded, kGathers.size(), try_rows};
}

}  // namespace anygrid::checks
