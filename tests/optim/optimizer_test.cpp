#include "anygrid/optim/optimizer.hpp"

#include <boost/test/unit_test.hpp>

#include <cmath>

#include "anygrid/backend/devices.hpp"
#include "anygrid/optim/rate.hpp"
#include "support/world.hpp"

using namespace anygrid;
namespace tools = boost::test_tools;

namespace {

ModelConfig small_model(const ExpertsConfig& experts) {
  return {.hidden = 6,
          .intermediate = 11,
          .layers = 3,
          .heads = 6,
          .kv_heads = 3,
          .head_dim = 2,
          .vocabulary = 17,
          .tied = true,
          .qkv_bias = true,
          .output_bias = true,
          .qk_norm = true,
          .experts = experts};
}

/// An optimizer without a model, on a grid of all ranks.
struct Rig {
  Rig(GridShape shape, int zero, bool exact, const OptimizerConfig& config = {},
      const ExpertsConfig& experts = {}, int ep = 1)
      : layout(small_model(experts), shape, {.ep = ep}, exact ? 3 : shape.tp, 1),
        grid(test::world(), shape, {.ep = ep}, *backend, false) {
    const OptimizerSetup setup{layout, grid.point(), DType::f32, zero, exact};
    Arena counted;
    carve_optimizer(counted, setup);
    arena = Arena(counted, allocate_pages);
    backend->prepare({DType::f32, 1, 1, 6, 6, 3, 2, 11, 17});
    optimizer.emplace(setup, carve_optimizer(arena, setup), config, 1, *backend, grid);
  }

  /// The norm when each use of one parameter has the gradient `value` on the first replica that has
  /// it.
  double norm_with(Index parameter, float value) {
    for (UnitId unit = layout.table().head_unit(); unit >= 0; --unit) {
      if (layout.stage_of(unit) != grid.point().pp) continue;
      const UnitLayout flat = layout.unit_at(unit, grid.point());
      if (flat.own == 0) {
        const Gradient gradient = optimizer->gradients().open(unit);
        if (gradient.write == Write::replace) backend->zero(gradient.flat);
        for (const Piece& block : flat.blocks) {
          for (Index at = 0; block.parameter == parameter && at < block.box.size(); ++at)
            gradient.flat.as<float>()[block.offset + at] += value;
        }
      }
      optimizer->gradients().gradients_ready(unit);
    }
    return optimizer->finish_gradients();
  }

  std::unique_ptr<Backend> backend = make_cpu_backend(1);
  Layout layout;
  Grid grid;
  Arena arena;
  std::optional<Optimizer> optimizer;
};

std::vector<GridShape> grids_of_the_world() {
  if (test::world().size() != 6) return {{1, test::world().size(), 1}};
  return {{3, 2, 1}, {2, 1, 3}, {1, 3, 2}};
}

}  // namespace

BOOST_AUTO_TEST_CASE(the_norm_counts_every_element_once, *boost::unit_test::label("parallel")) {
  int setting = 0;
  for (const GridShape shape : grids_of_the_world()) {
    for (const bool exact : {false, true}) {
      Rig rig(shape, setting++ % 4, exact);
      for (Index index = 0; index < rig.layout.table().size(); ++index) {
        const Parameter& parameter = rig.layout.table()[index];
        const double uses = parameter.role == Role::embedding ? 2 : 1;
        BOOST_TEST(rig.norm_with(index, 1) == uses * std::sqrt(parameter.size()),
                   tools::tolerance(1e-12));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(the_norm_counts_every_expert_once, *boost::unit_test::label("parallel")) {
  const ExpertsConfig experts{.count = 7, .per_token = 2, .width = 9, .shared_width = 5};
  int setting = 0;
  for (const GridShape shape : grids_of_the_world()) {
    for (const int ep : {1, shape.dp}) {
      for (const bool exact : {false, true}) {
        Rig rig(shape, setting++ % 5 % 4, exact, {}, experts, ep);
        for (Index index = 1; index < rig.layout.table().size(); ++index) {
          BOOST_TEST(rig.norm_with(index, 1) == std::sqrt(rig.layout.table()[index].size()),
                     tools::tolerance(1e-12));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(two_units_never_share_the_gradient_scratch) {
  Rig rig({}, 0, true);
  GradientSink& gradients = rig.optimizer->gradients();
  gradients.open(2);
  BOOST_CHECK_THROW(gradients.open(1), std::exception);
  BOOST_CHECK_THROW(gradients.gradients_ready(1), std::exception);
  gradients.gradients_ready(2);
  BOOST_CHECK_NO_THROW(gradients.open(1));
}

BOOST_AUTO_TEST_CASE(the_exact_norm_spans_all_of_float32, *boost::unit_test::label("parallel")) {
  Rig rig(grids_of_the_world().front(), 1, true);
  const double root = std::sqrt(rig.layout.table()[1].size());
  for (const float value : {3e38F, -1.1F, 2e-38F})
    BOOST_TEST(rig.norm_with(1, value) == root * std::abs(double{value}), tools::tolerance(1e-12));
  BOOST_TEST(!std::isfinite(rig.norm_with(1, INFINITY)));
}

BOOST_AUTO_TEST_CASE(each_name_keeps_its_own_decay, *boost::unit_test::label("parallel")) {
  for (const GridShape shape : grids_of_the_world()) {
    Rig rig(shape, 1, false, {.weight_decay = 0.5, .decay_exclusions = {".*layernorm.*"}});
    for (const UnitState& unit : rig.optimizer->state())
      std::fill_n(unit[Slot::weights].values.as<float>(), unit.layout.size(), 1.0F);
    rig.norm_with(0, 0);
    rig.optimizer->update(0.5, 1, 1);
    for (const UnitState& unit : rig.optimizer->state()) {
      for (const Piece& block : unit.layout.blocks) {
        const bool excluded =
            rig.layout.table()[block.parameter].name.find("layernorm") != std::string::npos;
        const float* values = unit[Slot::weights].part(block.flat()).as<float>();
        BOOST_TEST(std::count(values, values + block.box.size(), excluded ? 1.0F : 0.75F) ==
                   block.box.size());
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(the_rate_follows_the_schedule, *boost::unit_test::tolerance(1e-7)) {
  RateSchedule schedule{.peak = 3e-4,
                        .minimum = 1e-5,
                        .decay = RateSchedule::Decay::cosine,
                        .warmup_steps = 2,
                        .decay_start = 2,
                        .decay_steps = 8};
  BOOST_TEST(learning_rate(schedule, 1) == 0.0);
  BOOST_TEST(learning_rate(schedule, 2) == 1.5e-4);
  BOOST_TEST(learning_rate(schedule, 3) == 3e-4);
  BOOST_TEST(learning_rate(schedule, 4) == 2.8896253e-4);
  BOOST_TEST(learning_rate(schedule, 11) == 1e-5);

  schedule = {.peak = 1,
              .minimum = 0,
              .warmup = RateSchedule::Warmup::constant,
              .decay = RateSchedule::Decay::one_minus_sqrt,
              .decay_start = 10,
              .decay_steps = 4};
  BOOST_TEST(learning_rate(schedule, 1) == 1.0);
  BOOST_TEST(learning_rate(schedule, 11) == 1.0);
  BOOST_TEST(learning_rate(schedule, 12) == 0.5);
  schedule.decay = RateSchedule::Decay::linear;
  BOOST_TEST(learning_rate(schedule, 12) == 0.75);
}
