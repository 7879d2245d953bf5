#include <boost/test/unit_test.hpp>

#include <cmath>
#include <set>

#include "anygrid/backend/devices.hpp"
#include "anygrid/comm/mpi_collectives.hpp"
#include "anygrid/model/rope.hpp"
#include "anygrid/model/stage.hpp"
#include "model/activation_pool.hpp"
#include "support/models.hpp"
#include "support/world.hpp"

using namespace anygrid;

namespace {

/// A whole model on one rank, with plain vectors for its weights and gradients.
class LoneModel final : WeightSource, GradientSink {
 public:
  LoneModel(const ModelConfig& model, int slices, Recompute recompute)
      : layout(model, {}, slices),
        backend_(make_cpu_backend(1)),
        tp_(make_mpi_collectives(test::world().alone(), "TP")) {
    const ModelSetup setup{.layout = layout,
                           .length = 5,
                           .tokens = 10,
                           .exact = slices > 1,
                           .recompute = recompute,
                           .z_loss = 0.05F};
    const Schedule schedule({}, 0, 1);
    Arena counted;
    carve_model(counted, setup, schedule);
    arena_ = Arena(counted, allocate_pages);
    backend_->prepare(setup.step_shape());
    stage_.emplace(setup, carve_model(arena_, setup, schedule), *backend_, *tp_,
                   static_cast<WeightSource&>(*this), static_cast<GradientSink&>(*this));
    for (const UnitId unit : layout.stored_units(0)) {
      std::vector<float>& values = weights.emplace_back(layout.unit(unit, 0).size());
      RandomSequence(unit, "weights").fill_normal(values, 0, 0.3);
      for (const Piece& block : layout.unit(unit, 0).blocks) {
        if (layout.table()[block.parameter].init != Init::ones) continue;
        for (Index at = block.flat().begin; at < block.flat().end; ++at) values[at] += 1;
      }
      gradients.emplace_back(values.size());
    }
  }

  double loss(bool with_gradients = false) {
    std::vector<std::int32_t> tokens = {1, 4, 1, 5, 0, 2, 3, 5, 3, 1};
    std::vector<std::int32_t> labels = {
        4, 1, -1, 0, 2, 3, 5, 3, 1, static_cast<std::int32_t>(layout.model().vocabulary - 1)};
    std::vector<std::int32_t> positions = {0, 1, 2, 3, 4, 0, 1, 2, 3, 4};
    std::vector<std::int32_t> documents = {0, 0, 0, 3, 3, 0, 0, 0, 0, 0};
    std::array<double, 1> sum{};
    const MicroBatch batch{
        0, view_of(tokens), view_of(labels), view_of(positions), view_of(documents), view_of(sum)};
    stage_->run({Pass::forward}, batch, {});
    if (with_gradients) {
      stage_->run({Pass::backward}, batch, {});
    } else {
      stage_->score(batch, {});
    }
    return sum[0];
  }

  Layout layout;
  std::vector<std::vector<float>> weights;  ///< By unit.
  std::vector<std::vector<float>> gradients;

 private:
  Tensor acquire(UnitId unit, std::optional<UnitId> /*next*/) override {
    return view_of(weights[layout.storage_of(unit)]);
  }
  Gradient open(UnitId unit) override {
    return {view_of(gradients[layout.storage_of(unit)]), Write::add};
  }
  void gradients_ready(UnitId /*unit*/) override {}

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Collectives> tp_;
  Arena arena_;
  std::optional<Stage> stage_;
};

/// The loss's slope along a direction in one block, by a fourth-order difference.
double measured_slope(LoneModel& model, UnitId unit, Range flat,
                      const std::vector<float>& direction) {
  constexpr float kStep = 0.01F;
  const std::vector<float> original = model.weights[unit];
  const auto loss_at = [&](float steps) {
    for (Index at = 0; at < flat.size(); ++at)
      model.weights[unit][flat.begin + at] += steps * kStep * direction[at];
    const double loss = model.loss();
    model.weights[unit] = original;
    return loss;
  };
  return (8 * (loss_at(1) - loss_at(-1)) - (loss_at(2) - loss_at(-2))) / (12 * kStep);
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_gradient_matches_finite_differences) {
  for (int seed = 0; seed < 9; ++seed) {
    test::Dice dice(seed);
    ModelConfig config = test::random_model(dice);
    config.layers = std::min<Index>(config.layers, 2);
    config.head_dim += 4;
    if (seed == 0) config.qkv_bias = config.output_bias = config.mlp_bias = config.qk_norm = true;
    if (seed >= 6) {
      test::add_random_experts(dice, config);
      config.experts.per_token = config.experts.count;  // A choice would make the loss jump.
    }
    LoneModel model(config, std::min(dice.roll(1, config.kv_heads), 2),
                    static_cast<Recompute>(seed % 3));
    const double loss = model.loss(true);
    BOOST_TEST(loss == model.loss());
    for (const UnitId unit : model.layout.stored_units(0)) {
      for (const Piece& block : model.layout.unit(unit, 0).blocks) {
        std::vector<float> direction(block.box.size());
        RandomSequence(block.offset, "direction")
            .fill_normal(direction, 0, 1 / std::sqrt(direction.size()));
        double slope = 0;
        for (Index at = 0; at < block.box.size(); ++at)
          slope += direction[at] * model.gradients[unit][block.offset + at];
        // Float32 leaves about 1e-5 of noise in the loss, and so 1e-3 in a difference.
        const double measured = measured_slope(model, unit, block.flat(), direction);
        BOOST_TEST(std::abs(measured - slope) < 2e-3 * (1 + std::abs(slope)),
                   "seed " << seed << ", " << model.layout.table()[block.parameter].name << ": "
                           << slope << " against " << measured);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(the_padding_token_gets_no_look_up_gradient) {
  const ModelConfig config{.hidden = 8,
                           .intermediate = 8,
                           .layers = 1,
                           .heads = 2,
                           .kv_heads = 1,
                           .head_dim = 4,
                           .vocabulary = 7,
                           .pad_token = 3};
  LoneModel model(config, 1, Recompute::none);
  model.loss(true);
  for (Index col = 0; col < 8; ++col) {
    BOOST_TEST(model.gradients[0][3 * 8 + col] == 0.0F);
    BOOST_TEST(model.gradients[0][4 * 8 + col] != 0.0F);
  }
}

BOOST_AUTO_TEST_CASE(layers_that_differ_share_only_recomputed_buffers_of_equal_shape) {
  const Layout layout(test::llama_405b_model(), {}, 1);
  const ModelSetup setup{.layout = layout, .tokens = 64, .recompute = Recompute::selective};
  const auto take_two_layers = [&](Arena& arena) {
    ActivationPool pool(arena, setup);
    std::vector<std::byte*> taken;
    for (const Index width : {1, 2}) {
      pool.next_layer();
      for (const Index cols : {width, Index{1}})
        taken.push_back(pool.take(Recompute::selective, cols).data);
      taken.push_back(pool.take(Recompute::full, 1).data);
    }
    return taken;
  };
  Arena counted;
  take_two_layers(counted);
  BOOST_TEST(counted.bytes() == 64 * 4 * (3 + 2 + 1));
  Arena arena(counted, allocate_pages);
  const std::vector<std::byte*> taken = take_two_layers(arena);
  BOOST_TEST(std::set(taken.begin(), taken.end()).size() == 5U);
  BOOST_TEST((taken[4] == taken[0] || taken[4] == taken[1]));
}

BOOST_AUTO_TEST_CASE(llama3_scaling_keeps_fast_pairs_and_slows_the_others) {
  ModelConfig model{.head_dim = 8, .rope_theta = 10000};
  model.rope_scaling = {.kind = RopeScaling::Kind::llama3, .factor = 8, .original_length = 128};
  const std::vector<float> table = rope_angles(model, 2);
  const auto frequency = [&](int pair) {
    return std::atan2(double{table[12 + pair]}, double{table[8 + pair]});
  };
  const double share = (128 * 0.1 / (2 * M_PI) - 1) / 3;
  BOOST_TEST(frequency(0) == 1.0, boost::test_tools::tolerance(1e-6));
  BOOST_TEST(frequency(1) == 0.1 * (share + (1 - share) / 8), boost::test_tools::tolerance(1e-6));
  BOOST_TEST(frequency(3) == 0.001 / 8, boost::test_tools::tolerance(1e-6));
}
