#include "anygrid/train/trainer.hpp"

#include <boost/test/unit_test.hpp>

#include <atomic>
#include <cmath>

#include "anygrid/backend/devices.hpp"
#include "anygrid/optim/initial_weights.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"
#include "support/world.hpp"

using namespace anygrid;

namespace {

std::atomic<Index> new_calls = 0;

/// Sample n of a made-up dataset. With masking, its documents and masked labels vary; every fifth
/// sample has no label at all.
SampleReader made_up_samples(const Config& config, Index first) {
  return [&config, first](Index number, Sample out) {
    const RandomSequence random(first + number, "sample");
    const Index padding =
        config.model.experts.count > 0 ? number % 3 * std::ssize(out.tokens) / 3 : 0;
    *out.padding = static_cast<std::int32_t>(padding);
    for (Index at = 0; at < std::ssize(out.tokens); ++at) {
      out.tokens[at] = static_cast<std::int32_t>(random.bits(at) % config.model.vocabulary);
      out.labels[at] = static_cast<std::int32_t>(random.bits(at + 1) % config.model.vocabulary);
      if (at >= std::ssize(out.tokens) - padding) out.labels[at] = kMaskedLabel;
      if (!config.loss.document_masking) continue;
      out.document_starts[at] = at == 0 || random.uniform(-at) < (number % 2 == 0 ? 0.3 : 0.03)
                                    ? static_cast<std::int32_t>(at)
                                    : out.document_starts[at - 1];
      if (number % 5 == 4 || random.uniform(-at - 1) < 0.3) out.labels[at] = kMaskedLabel;
    }
  };
}

struct GridRun {
  GridRun(const Config& config, GridShape shape, const Communicator& ranks, int threads = 1)
      : backend(make_cpu_backend(threads)),
        grid(ranks, shape, dp_factors(config), *backend, false),
        plan(config, shape, Device::cpu),
        trainer(plan, grid, *backend) {
    draw_initial_weights(config, plan.layout().table(), trainer.state(), *backend, threads);
    trainer.share_state();
  }

  /// Each step's loss and norm, then a validation loss.
  std::vector<double> curve(Index steps) {
    std::vector<double> values;
    for (Index step = 1; step <= steps; ++step) {
      const StepResult result =
          trainer.step(step, step, made_up_samples(plan.config(), 100 * step));
      values.insert(values.end(), {result.loss, result.gradient_norm});
      if (const std::optional<ExpertLoad> load = result.experts)
        values.insert(values.end(), {load->balance_loss, load->busiest_share});
    }
    values.push_back(
        trainer.evaluate(2 * plan.batch().samples + 1, made_up_samples(plan.config(), 0)).mean());
    return values;
  }

  /// Of each slot of each parameter.
  std::vector<std::uint64_t> checksums() {
    const ParameterTable& table = plan.layout().table();
    std::vector<std::uint64_t> sums(kSlots.size() * 2 * table.size());
    for (const UnitState& unit : trainer.state()) {
      for (const Piece& piece : unit.layout.pieces(unit.shard)) {
        if (!plan.layout().is_original(unit.unit, piece, grid.point().tp)) continue;
        const Index cols = table[piece.parameter].cols;
        for (const Slot slot : kSlots) {
          const Tensor sum =
              view_of(sums).matrix(1, 2, 2 * (3 * piece.parameter + static_cast<Index>(slot)));
          backend->add_checksum(sum, unit[slot].of(piece),
                                piece.box.rows.begin * cols + piece.box.cols.begin, cols);
        }
      }
    }
    grid.world().all_reduce(sums, Reduce::sum);
    return sums;
  }

  std::unique_ptr<Backend> backend;
  Grid grid;
  RunPlan plan;
  Trainer trainer;
};

Config random_run(test::Dice& dice) {
  Config config;
  config.model = test::random_model(dice);
  config.init.deviation = 0.2;
  config.loss = {dice.flip() ? 0.01 : 0, dice.flip()};
  config.tokens = {.sequence_length = dice.roll(1, 13),
                   .micro_batch_size = dice.roll(1, 3),
                   .global_batch_size = dice.roll(1, 14)};
  config.optimizer = {
      .epsilon = 1e-4,
      .weight_decay = 0.1,
      .clip = 0.05,
      .rate = {.peak = 0.01, .minimum = 0.01, .warmup = RateSchedule::Warmup::constant}};
  return config;
}

/// A grid of as many of the world's ranks as the dice allow, and settings that must not matter.
GridShape random_grid(test::Dice& dice, Config& config, int most_tp) {
  const int ranks = test::world().size();
  GridShape grid;
  grid.tp = dice.roll(1, std::min(most_tp, dice.flip() ? ranks : std::min(ranks, 3)));
  grid.pp = dice.roll(1, std::min<Index>(config.model.layers, ranks / grid.tp));
  grid.dp = ranks / grid.tp / grid.pp;
  ParallelConfig& parallel = config.parallelism;
  parallel.virtual_stages = dice.roll(1, config.model.layers / grid.pp);
  parallel.engine = static_cast<PipelineEngine>(dice.roll(0, 1));
  parallel.recompute = static_cast<Recompute>(dice.roll(0, 2));
  parallel.sequence_parallel = dice.flip();
  config.optimizer.zero_stage = dice.roll(0, 3);
  parallel.tp_overlap = dice.flip();
  return grid;
}

/// Gives some of the grid's DP axis to CP, as far as the config allows.
void choose_cp(test::Dice& dice, Config& config, GridShape grid, int most_cp) {
  int& cp = config.parallelism.cp;
  for (cp = dice.flip() ? most_cp : dice.roll(1, most_cp); grid.dp % cp != 0;) --cp;
}

/// Divides the experts among as many replicas as the dice allow.
void choose_ep(test::Dice& dice, Config& config, GridShape grid) {
  int& ep = config.parallelism.ep;
  const Index most = config.model.experts.count;
  for (ep = dice.roll(dice.flip() ? most : 1, most); grid.dp / config.parallelism.cp % ep != 0;)
    --ep;
}

enum class Model { dense, with_experts };

/// Calls check(run on a random grid, run on one rank or null) on each rank of the grid.
template <typename Check>
void sweep(int seeds, bool exact, bool cuts_sequences, const Check& check,
           Model model = Model::dense) {
  const Communicator& world = test::world();
  const Communicator alone = world.alone();
  for (int seed = 0; seed < seeds; ++seed) {
    test::Dice dice(2 * seed + static_cast<int>(exact));
    Config config = random_run(dice);
    if (model == Model::with_experts) test::add_random_experts(dice, config.model);
    config.parallelism.exact = exact;
    if (exact)
      config.parallelism.exact_max_tp =
          dice.roll((config.model.kv_heads + 1) / 2, config.model.kv_heads);
    if (exact) config.parallelism.exact_accumulation = dice.roll(1, 5);
    const int most_cp = cuts_sequences ? dice.roll(2, 6) : 1;
    if (cuts_sequences) {
      config.tokens.sequence_length =
          dice.flip() ? dice.roll(2 * most_cp, 40) : 8 * dice.roll(4, 13);
      config.tokens.global_batch_size = dice.roll(1, 7);
      if (exact) config.parallelism.exact_max_cp = most_cp;
    }
    const Config plain = config;
    GridShape shape = random_grid(
        dice, config,
        config.parallelism.exact_max_tp.value_or(static_cast<int>(config.model.kv_heads)));
    if (model == Model::with_experts && seed % 3 == 0) shape = {1, world.size(), 1};
    if (cuts_sequences)
      choose_cp(dice, config, shape, seed % 3 == 0 && model == Model::with_experts ? 2 : most_cp);
    if (model == Model::with_experts) choose_ep(dice, config, shape);
    if (!exact) config.tokens.micro_batch_size = dice.roll(1, 3);
    const Communicator ranks = world.split(static_cast<int>(world.rank() >= shape.ranks()));
    if (world.rank() >= shape.ranks()) continue;
    BOOST_TEST_CONTEXT("seed " << seed << " on " << to_string(shape, dp_factors(config))) {
      GridRun run(config, shape, ranks, dice.roll(1, 2));
      std::optional<GridRun> serial;
      if (world.rank() == 0) serial.emplace(plain, GridShape{}, alone);
      check(run, serial);
    }
  }
}

void expect_close_curves(GridRun& run, std::optional<GridRun>& serial) {
  const std::vector<double> curve = run.curve(3);
  if (!serial) return;
  const std::vector<double> expected = serial->curve(3);
  for (std::size_t at = 0; at < curve.size(); ++at)
    BOOST_TEST(curve[at] == expected[at], boost::test_tools::tolerance(1e-4));
}

void expect_same_bits(GridRun& run, std::optional<GridRun>& serial) {
  const std::vector<double> curve = run.curve(3);
  const std::vector<std::uint64_t> checksums = run.checksums();
  if (!serial) return;
  BOOST_TEST(curve == serial->curve(3), boost::test_tools::per_element());
  BOOST_TEST(checksums == serial->checksums());
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++new_calls;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

BOOST_AUTO_TEST_SUITE(trainer, *boost::unit_test::label("parallel"))

BOOST_AUTO_TEST_CASE(random_grids_follow_one_rank) {
  sweep(30, false, false, expect_close_curves);
}

BOOST_AUTO_TEST_CASE(in_exact_mode_random_grids_give_the_bits_of_one_rank) {
  sweep(60, true, false, expect_same_bits);
}

BOOST_AUTO_TEST_CASE(cut_sequences_follow_whole_ones) {
  sweep(30, false, true, expect_close_curves);
}

BOOST_AUTO_TEST_CASE(in_exact_mode_every_cp_gives_the_bits_of_one_rank) {
  sweep(40, true, true, expect_same_bits);
}

// A mask that is wrong between parts would have the same bits on every grid.
BOOST_AUTO_TEST_CASE(several_pairs_on_a_rank_follow_whole_sequences) {
  sweep(12, true, true, [](GridRun& run, std::optional<GridRun>& serial) {
    std::optional<GridRun> whole;
    if (serial) {
      Config config = serial->plan.config();
      config.parallelism.exact_max_cp = 1;
      whole.emplace(config, GridShape{}, serial->grid.world());
    }
    expect_close_curves(run, whole);
  });
}

BOOST_AUTO_TEST_CASE(experts_on_random_grids_follow_one_rank) {
  for (const bool cuts : {false, true})
    sweep(21, false, cuts, expect_close_curves, Model::with_experts);
}

BOOST_AUTO_TEST_CASE(in_exact_mode_every_ep_gives_the_bits_of_one_rank) {
  for (const bool cuts : {false, true})
    sweep(30, true, cuts, expect_same_bits, Model::with_experts);
}

/// Six experts in both of two layers, and seven micro-batches.
Config run_with_experts() {
  test::Dice dice(2);
  Config config = random_run(dice);
  config.model = {.hidden = 12,
                  .intermediate = 8,
                  .layers = 2,
                  .heads = 2,
                  .kv_heads = 2,
                  .head_dim = 4,
                  .vocabulary = 31,
                  .experts = {.count = 6, .per_token = 2, .width = 7, .balance_coefficient = 0.1}};
  config.loss = {};
  config.tokens = {.sequence_length = 9, .micro_batch_size = 1, .global_batch_size = 7};
  return config;
}

// Adam's update hides a wrong scale, so this compares each unit's gradient before it.
BOOST_AUTO_TEST_CASE(experts_with_one_replica_get_their_gradient_once_under_zero_3) {
  Config config = run_with_experts();
  config.general.layer_statistics_interval = 1;
  const Communicator alone = test::world().alone();
  const std::vector<LayerNorms> expected =
      GridRun(config, {}, alone).trainer.step(1, 1, made_up_samples(config, 0)).layers;
  config.optimizer.zero_stage = 3;
  config.parallelism.ep = test::world().size();
  GridRun run(config, {1, test::world().size(), 1}, test::world());
  const std::vector<LayerNorms> layers = run.trainer.step(1, 1, made_up_samples(config, 0)).layers;
  BOOST_TEST(layers.at(4).name == "model.layers.1.mlp.experts");
  for (std::size_t at = 0; at < layers.size(); ++at)
    BOOST_TEST(layers[at].gradient == expected.at(at).gradient, boost::test_tools::tolerance(1e-5));
}

BOOST_AUTO_TEST_CASE(when_all_tokens_choose_the_first_expert_the_bits_stay) {
  Config config = run_with_experts();
  config.model.experts.per_token = 1;
  config.parallelism.exact = true;
  config.optimizer.rate.peak = config.optimizer.rate.minimum = 1e-30;  // The ties last.
  const auto level_routers = [](GridRun& run) {
    for (const UnitState& unit : run.trainer.state()) {
      for (const Piece& piece : unit.layout.pieces(unit.shard)) {
        if (run.plan.layout().table()[piece.parameter].role == Role::router)
          run.backend->zero(unit[Slot::weights].of(piece));
      }
    }
    run.trainer.share_state();
  };
  const Communicator alone = test::world().alone();
  GridRun serial(config, {}, alone);
  level_routers(serial);
  const std::vector<double> curve = serial.curve(2);
  BOOST_TEST(curve[2] == 1.0, boost::test_tools::tolerance(1e-6));  // Level scores give k.
  BOOST_TEST(curve[3] == 1.0);
  config.parallelism.ep = test::world().size();
  GridRun run(config, {1, test::world().size(), 1}, test::world());
  level_routers(run);
  BOOST_TEST(run.curve(2) == curve);
  BOOST_TEST(run.checksums() == serial.checksums());
}

BOOST_AUTO_TEST_CASE(padding_takes_no_part_in_the_balance_loss) {
  Config config = run_with_experts();
  const Communicator alone = test::world().alone();
  const auto step_with = [&](std::int32_t padding) {
    config.tokens.sequence_length = 9 + padding;
    return GridRun(config, {}, alone).trainer.step(1, 1, [&](Index number, Sample out) {
      for (Index at = 0; at < std::ssize(out.tokens); ++at) {
        out.tokens[at] = static_cast<std::int32_t>((number + at * at) % 31);
        out.labels[at] = at < 9 ? 5 : kMaskedLabel;
      }
      *out.padding = padding;
    });
  };
  const StepResult plain = step_with(0);
  const StepResult padded = step_with(6);
  BOOST_TEST(padded.experts.value().balance_loss == plain.experts.value().balance_loss,
             boost::test_tools::tolerance(1e-6));
  BOOST_TEST(padded.experts.value().busiest_share == plain.experts.value().busiest_share);
  BOOST_TEST(padded.gradient_norm == plain.gradient_norm, boost::test_tools::tolerance(1e-5));
}

// On six ranks, these have one and several groups on a replica, short and missing groups, and
// groups that are shared by all replicas or by some.
BOOST_AUTO_TEST_CASE(groups_have_the_same_bits_whole_and_split) {
  const Communicator alone = test::world().alone();
  const int ranks = test::world().size();
  test::Dice dice(5);
  Config config = random_run(dice);
  config.parallelism.exact = true;
  config.tokens.micro_batch_size = 1;
  for (const auto& [samples, group] : {std::pair{18, 3}, {23, 2}, {14, 3}, {20, 8}, {7, 9}}) {
    config.tokens.global_batch_size = samples;
    config.parallelism.exact_accumulation = group;
    config.model.tied = dice.flip();
    GridRun serial(config, {}, alone);
    const std::vector<double> curve = serial.curve(2);
    for (int zero = 0; zero <= 2; ++zero) {
      config.optimizer.zero_stage = zero;
      GridRun run(config, {1, ranks, 1}, test::world());
      BOOST_TEST(run.curve(2) == curve, samples << " in groups of " << group << ", ZeRO-" << zero);
      BOOST_TEST(run.checksums() == serial.checksums());
    }
  }
}

BOOST_AUTO_TEST_CASE(the_group_size_changes_only_the_rounding) {
  test::Dice dice(5);
  Config config = random_run(dice);
  config.parallelism.exact = true;
  config.tokens = {.sequence_length = 9, .micro_batch_size = 1, .global_batch_size = 11};
  const Communicator alone = test::world().alone();
  const auto norm_with = [&](Index group) {
    config.parallelism.exact_accumulation = group;
    return GridRun(config, {}, alone).curve(1)[1];
  };
  BOOST_TEST(norm_with(4) != norm_with(1));
  BOOST_TEST(norm_with(4) == norm_with(1), boost::test_tools::tolerance(1e-6));
  BOOST_TEST(norm_with(11) == norm_with(1));
}

BOOST_AUTO_TEST_CASE(a_step_allocates_nothing) {
  for (const auto& [exact, cuts] :
       {std::pair{false, false}, {true, false}, {false, true}, {true, true}}) {
    const auto check = [](GridRun& run, std::optional<GridRun>& /*serial*/) {
      const SampleReader read = made_up_samples(run.plan.config(), 0);
      run.trainer.step(1, 1, read);
      run.trainer.step(2, 2, read);
      const Index before = new_calls;
      run.trainer.step(3, 3, read);
      const Index after = new_calls;
      BOOST_TEST(after == before);
    };
    for (const Model model : {Model::dense, Model::with_experts})
      sweep(4, exact, cuts, check, model);
  }
}

BOOST_AUTO_TEST_CASE(gradients_are_cleared_between_steps) {
  test::Dice dice(1);
  Config config = random_run(dice);
  config.optimizer.rate.peak = config.optimizer.rate.minimum = 0;
  for (int zero = 0; zero <= 3; ++zero) {
    config.optimizer.zero_stage = zero;
    GridRun run(config, {1, test::world().size(), 1}, test::world());
    const double first = run.trainer.step(1, 1, made_up_samples(config, 0)).gradient_norm;
    BOOST_TEST(first > 0);
    BOOST_TEST(run.trainer.step(2, 2, made_up_samples(config, 0)).gradient_norm == first);
  }
}

BOOST_AUTO_TEST_CASE(an_uneven_vocabulary_is_not_padded_and_masked_labels_do_not_count) {
  test::Dice dice(1);
  Config config = random_run(dice);
  config.model = {.hidden = 8,
                  .intermediate = 8,
                  .layers = 1,
                  .heads = 6,
                  .kv_heads = 6,
                  .head_dim = 2,
                  .vocabulary = 67};
  config.tokens = {.sequence_length = 15, .micro_batch_size = 2, .global_batch_size = 5};
  config.init.deviation = 0;
  config.loss = {0, true};
  GridRun run(config, {test::world().size(), 1, 1}, test::world());
  const Score score = run.trainer.evaluate(5, made_up_samples(config, 0));
  BOOST_TEST(score.labels < 4 * 15);
  BOOST_TEST(score.mean() == std::log(67), boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(a_diverged_step_changes_nothing) {
  test::Dice dice(3);
  Config config = random_run(dice);
  test::add_random_experts(dice, config.model);  // Their router meets NaN.
  config.init.deviation = 1e38;
  GridRun run(config, {1, test::world().size(), 1}, test::world());
  const std::vector<std::uint64_t> before = run.checksums();
  BOOST_TEST(test::contains(test::error_of([&] { run.curve(1); }), "diverged at step 1"));
  BOOST_TEST(run.checksums() == before);
}

BOOST_AUTO_TEST_SUITE_END()
