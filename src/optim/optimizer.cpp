// AdamW (Loshchilov and Hutter 2017, arXiv:1711.05101) on state that ZeRO shards over the replicas
// (Rajbhandari et al. 2019, arXiv:1910.02054).
#include "anygrid/optim/optimizer.hpp"

#include <cmath>
#include <limits>

#include "core/portable_math.hpp"
#include "gradients.hpp"
#include "rounding_check.hpp"
#include "weights.hpp"

namespace anygrid {
namespace {

/// The value of Backend::bin_squares' bins, added in a fixed order.
double sum_of_bins(std::span<const std::uint64_t> bins) {
  constexpr int kNotFinite = 255;
  constexpr int kBiasAndPrecision = 127 + 23;
  if (bins[2 * kNotFinite + 1] != 0) return std::numeric_limits<double>::quiet_NaN();
  double sum = 0;
  for (int exponent = 0; exponent < kNotFinite; ++exponent) {
    const double squares = static_cast<double>(bins[2 * exponent]) +
                           0x1p24 * static_cast<double>(bins[2 * exponent + 1]);
    sum += std::ldexp(squares, 2 * (std::max(exponent, 1) - kBiasAndPrecision));
  }
  return sum;
}

}  // namespace

Optimizer::Optimizer(const OptimizerSetup& setup, OptimizerBuffers buffers,
                     const OptimizerConfig& config, Index rounds, Backend& backend,
                     const Grid& grid)
    : setup_(setup), buffers_(std::move(buffers)), config_(config), backend_(backend), grid_(grid) {
  const Family dense = Family::of_dense(setup_, buffers_, grid);
  const Family experts = Family::of_experts(setup_, buffers_, grid);
  weights_ = make_weights(dense, experts, backend);
  gradients_ = make_gradients(dense, experts, rounds, backend);
  const auto append = [](std::vector<Span>& spans, Span next) {
    const bool continues = !spans.empty() && spans.back().flat.end == next.flat.begin &&
                           spans.back().decays == next.decays;
    if (continues) {
      spans.back().flat.end = next.flat.end;
    } else if (!next.flat.empty()) {
      spans.push_back(next);
    }
  };
  for (const UnitState& unit : buffers_.state) {
    updated_.emplace_back();
    counted_.emplace_back();
    for (const Piece& block : unit.layout.blocks) {
      const bool decays = config.decays(setup.layout.table()[block.parameter].name);
      append(updated_.back(), {intersect(block.flat(), setup.updated(unit)), decays});
      if (setup.layout.is_original(unit.unit, block, setup.point.tp))
        append(counted_.back(), {intersect(block.flat(), unit.shard)});
    }
  }
}

Optimizer::~Optimizer() = default;

WeightSource& Optimizer::weights() {
  return *weights_;
}
GradientSink& Optimizer::gradients() {
  return *gradients_;
}

const RankState& Optimizer::state() {
  weights_->settle();
  return buffers_.state;
}

void Optimizer::check_compute_weights() {
  weights_->settle();
  expect_rounded_masters(setup_, buffers_, backend_, grid_);
}

void Optimizer::share_state() {
  for (Index index = 0; index < std::ssize(buffers_.state); ++index) {
    const UnitState& unit = buffers_.state[index];
    if (setup_.zero_stage == 0) {
      Collectives& replicas =
          setup_.layout.table().holds_experts(unit.unit) ? grid_.expert_dp() : grid_.dp();
      for (const HeldRange& slot : unit.slots) {
        if (!slot.range.empty()) replicas.all_gather(slot.values, unit.layout.shards).wait();
      }
    }
    const Tensor compute = buffers_.compute[index];
    if (compute.dtype != DType::f32 && setup_.trains)
      backend_.copy(compute.elements(setup_.updated(unit)), unit[Slot::weights].values);
    weights_->changed(index);
  }
  weights_->settle();
}

double Optimizer::finish_gradients() {
  gradients_->finish();
  if (setup_.layout.model().tied) add_tied_gradients();
  return gradient_norm();
}

/// The embedding and the head are sharded alike, so their complete sums meet element by element.
void Optimizer::add_tied_gradients() {
  const Index embedding = buffers_.sum_of[ParameterTable::embedding_unit()];
  const Index head = buffers_.sum_of[setup_.layout.table().head_unit()];
  if ((embedding >= 0) == (head >= 0)) return;  // One sum has both already, or there is neither.
  const Index mine = std::max(embedding, head);
  const Tensor sum = buffers_.sums[mine].held.part(setup_.updated(buffers_.state[mine]));
  grid_.ends().all_reduce(sum).wait();  // Two terms have no order.
}

/// Of this rank's share of one entry of the state.
void Optimizer::add_squares(std::size_t index, const HeldRange& values) {
  for (const Span& span : counted_[index]) {
    if (setup_.exact) {
      backend_.bin_squares(buffers_.squares, values.part(span.flat));
    } else {
      backend_.add_squares(buffers_.squares, values.part(span.flat));
    }
  }
}

std::vector<Optimizer::UnitNorms> Optimizer::unit_norms() {
  // [units, 2, width]: each sum of squares is one number, or in exact mode its bins.
  const Index width = buffers_.squares.size();
  std::vector<UnitNorms> norms(setup_.layout.table().unit_count());
  const auto gather = [&]<typename Number>(Number) {
    std::vector<Number> sums(2 * norms.size() * width);
    for (std::size_t index = 0; index < counted_.size(); ++index) {
      const UnitState& unit = buffers_.state[index];
      for (const Index kind : {0, 1}) {
        backend_.zero(buffers_.squares);
        add_squares(index, kind == 0 ? buffers_.sums[index].held : unit[Slot::weights]);
        backend_.download(view_of(sums).matrix(1, width, (2 * unit.unit + kind) * width),
                          buffers_.squares);
      }
    }
    grid_.world().all_reduce(sums, Reduce::sum);
    return sums;
  };
  const auto bins = setup_.exact ? gather(std::uint64_t{}) : std::vector<std::uint64_t>();
  const auto sums = setup_.exact ? std::vector<double>() : gather(0.0);
  const auto norm = [&](std::size_t at) {
    return std::sqrt(setup_.exact ? sum_of_bins(std::span(bins).subspan(at * width)) : sums[at]);
  };
  for (std::size_t at = 0; at < norms.size(); ++at) norms[at] = {norm(2 * at), norm(2 * at + 1)};
  return norms;
}

double Optimizer::gradient_norm() {
  backend_.zero(buffers_.squares);
  for (std::size_t index = 0; index < counted_.size(); ++index)
    add_squares(index, buffers_.sums[index].held);
  const auto total = [&](auto values) {
    backend_.download(view_of(values), buffers_.squares);
    grid_.world().all_reduce(values, Reduce::sum);
    return values;
  };
  return std::sqrt(setup_.exact ? sum_of_bins(total(std::array<std::uint64_t, kSquareBins>{}))
                                : total(std::array<double, 1>{})[0]);
}

void Optimizer::update(double rate, Index count, double gradient_scale) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  AdamStep step{.rate = narrow(rate),
                .beta1 = narrow(config_.beta1),
                .beta2 = narrow(config_.beta2),
                .one_minus_beta1 = narrow(1 - config_.beta1),
                .one_minus_beta2 = narrow(1 - config_.beta2),
                .epsilon = narrow(config_.epsilon),
                .correction1 = narrow(1 - portable::pow(config_.beta1, static_cast<double>(count))),
                .correction2 = narrow(1 - portable::pow(config_.beta2, static_cast<double>(count))),
                .gradient_scale = narrow(gradient_scale)};
  weights_->settle();
  for (Index index = 0; index < std::ssize(buffers_.state); ++index) {
    const UnitState& unit = buffers_.state[index];
    const Tensor compute = buffers_.compute[index];
    for (const Span& span : updated_[index]) {
      step.weight_decay = span.decays ? narrow(config_.weight_decay) : 0;
      backend_.adamw(
          {.weights = unit[Slot::weights].part(span.flat),
           .exp_avg = unit[Slot::exp_avg].part(span.flat),
           .exp_avg_sq = unit[Slot::exp_avg_sq].part(span.flat),
           .gradient = buffers_.sums[index].held.part(span.flat),
           .rounded = compute.dtype == DType::f32 ? Tensor{} : compute.elements(span.flat)},
          step);
    }
    weights_->changed(index);
  }
}

}  // namespace anygrid
