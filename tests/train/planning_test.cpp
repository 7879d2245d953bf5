#include <boost/test/unit_test.hpp>

#include <cmath>

#include "anygrid/core/text.hpp"
#include "anygrid/train/forecast.hpp"
#include "anygrid/train/grid_search.hpp"
#include "anygrid/train/metrics.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"
#include "train/planning/auto_grid.hpp"
#include "train/planning/exact_cost.hpp"

using namespace anygrid;

namespace {

Config llama_405b() {
  Config config;
  config.model = test::llama_405b_model();
  config.tokens = {.sequence_length = 8192, .micro_batch_size = 1, .global_batch_size = 2048};
  config.parallelism = {.tp = 8, .pp = 16, .sequence_parallel = true};
  return config;
}

Index bytes_for(const Config& config, GridShape grid, Use use) {
  return count_buffers(RunPlan(config, grid, Device::cuda), {0, 0, 1}).bytes(use);
}

std::string grid_problem(const Config& config, int ranks, std::optional<int> dp = {}) {
  Findings findings;
  return choose_grid(config, ranks, dp, findings) ? "" : findings.problems.at(0);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(planning)

BOOST_AUTO_TEST_CASE(impossible_grids_are_refused_with_ones_that_work) {
  Config config = llama_405b();
  BOOST_TEST(grid_problem(config, 7 * 128) == "");
  BOOST_TEST(test::contains(grid_problem(config, 100), "a multiple of 128 ranks"));
  BOOST_TEST(test::contains(grid_problem(config, 256, 3), "need 384 ranks"));
  config.parallelism = {.tp = 16};
  BOOST_TEST(test::contains(grid_problem(config, 16), "8 KV heads"));
  BOOST_TEST(test::contains(grid_problem(config, 16), "--tp 8 --pp 1"));
  config.parallelism = {.pp = 64, .virtual_stages = 2};
  BOOST_TEST(test::contains(grid_problem(config, 64), "126 layers"));
  config.parallelism = {.tp = 4, .exact = true, .exact_max_tp = 2};
  BOOST_TEST(test::contains(grid_problem(config, 4), "exact_max_tp = 2"));
}

BOOST_AUTO_TEST_CASE(cp_is_bounded_by_the_ranks_the_length_and_exact_mode) {
  Config config = llama_405b();
  config.parallelism = {.tp = 2, .cp = 3};
  BOOST_TEST(grid_problem(config, 12, 2) == "");
  BOOST_TEST(test::contains(grid_problem(config, 8), "cp = 3 and pp = 1 need a multiple of 6"));
  BOOST_TEST(test::contains(grid_problem(config, 8), "--tp 2 --cp 1 --pp 1"));
  config.parallelism = {.exact = true, .cp = 4, .exact_max_cp = 2};
  BOOST_TEST(test::contains(grid_problem(config, 4), "exact_max_cp = 2"));
  config.tokens.sequence_length = 7;
  config.parallelism = {.cp = 4};
  BOOST_TEST(test::contains(grid_problem(config, 4), "half of tokens.sequence_length"));
  config.parallelism = {.exact = true, .exact_max_cp = 4};
  BOOST_TEST(test::contains(grid_problem(config, 1), "half of tokens.sequence_length"));
}

BOOST_AUTO_TEST_CASE(cp_divides_the_activations_and_leaves_the_batch) {
  Config config = llama_405b();
  const Index whole = bytes_for(config, {8, 4, 16}, Use::activations);
  config.parallelism.cp = 4;
  BOOST_TEST(4 * bytes_for(config, {8, 4, 16}, Use::activations) == whole);
  BOOST_TEST(RunPlan(config, {8, 4, 16}, Device::cuda).batch().rounds() == 2048);
}

BOOST_AUTO_TEST_CASE(the_search_cuts_a_sequence_that_no_other_axis_can_hold) {
  Config config;
  config.model = {.hidden = 2048,
                  .intermediate = 8192,
                  .layers = 4,
                  .heads = 16,
                  .kv_heads = 2,
                  .head_dim = 128,
                  .vocabulary = 32000};
  config.tokens = {.sequence_length = 131072, .micro_batch_size = 1, .global_batch_size = 1};
  const Resources resources{.ranks = 16, .device = Device::cuda, .memory_per_rank = 80'000'000'000};
  const GridSetting best = settle_best_grid(config, {}, resources).value();
  BOOST_TEST(best.config.parallelism.cp >= 8);
  BOOST_TEST(test::contains(flags_for(best, {}), " --dp 1 --pp 1"));
  config.parallelism = {.exact = true, .exact_max_cp = 2};
  BOOST_TEST(settle_best_grid(config, {}, resources).value().config.parallelism.cp == 2);
}

BOOST_AUTO_TEST_CASE(a_slower_attention_is_foreseen_with_its_cost) {
  Config config = llama_405b();
  config.loss.document_masking = true;
  const auto warnings = [&](Index length) {
    config.tokens = {.sequence_length = length, .micro_batch_size = 1, .global_batch_size = 1};
    Findings findings;
    RunPlan(config, {8, 1, 16}, Device::cuda).remark(findings);
    return join(findings.warnings, "\n");
  };
  BOOST_TEST(warnings(8192) == "");
  BOOST_TEST(test::contains(warnings(8191), "a sequence length that is a multiple of 8"));
  BOOST_TEST(test::contains(warnings(65536), "up to 32,768 tokens"));
  BOOST_TEST(test::contains(warnings(65536), "attention is 25% of a layer's arithmetic"));
  config.general.deterministic = false;
  BOOST_TEST(warnings(65536) == "");
  config.dtype = DType::f32;
  BOOST_TEST(test::contains(warnings(8192), "need model.dtype: bfloat16"));
}

BOOST_AUTO_TEST_CASE(utilisation_counts_only_the_keys_in_a_window) {
  Config config = llama_405b();
  const double without = model_flops_per_token(config);
  config.model.windows.assign(config.model.layers, 8192);
  BOOST_TEST(model_flops_per_token(config) == without);
  config.model.windows[5] = 2048;
  // Beyond the window lies a triangle of 6,144 x 6,144 / 2 scores for each of a sequence's heads.
  BOOST_TEST(without - model_flops_per_token(config) ==
             12 * 128 * 128 * (6144.0 * 6144 / 2) / 8192);
}

BOOST_AUTO_TEST_CASE(a_batch_given_in_tokens_is_questioned_or_refused) {
  Config config = llama_405b();
  config.tokens.global_batch_size = 4'000'000;
  BOOST_TEST(test::contains(grid_problem(config, 128), "counts samples"));
  BOOST_TEST(grid_problem(config, 128 * 16) == "");
  Findings findings;
  RunPlan(config, {8, 16, 16}, Device::cuda).remark(findings);
  BOOST_TEST(test::contains(findings.warnings.at(0), "counts samples"));
  config.parallelism.engine = PipelineEngine::all_forward_all_backward;
  BOOST_TEST(test::contains(grid_problem(config, 128 * 16), "counts samples"));
}

BOOST_AUTO_TEST_CASE(no_buffer_grows_with_the_number_of_replicas) {
  for (const bool exact : {false, true}) {
    for (int zero = 0; zero <= 3; ++zero) {
      Config config = llama_405b();
      config.optimizer.zero_stage = zero;
      config.parallelism.exact = exact;
      for (const Use use : kUses)
        BOOST_TEST(bytes_for(config, {8, 128, 16}, use) <=
                   bytes_for(config, {8, 96, 16}, use) + (1 << 20));
    }
  }
}

BOOST_AUTO_TEST_CASE(the_suggested_settings_make_exact_mode_as_cheap_as_the_normal_mode) {
  Config config = llama_405b();
  config.parallelism.exact = true;
  for (const GridShape grid : {GridShape{4, 32, 16}, {8, 96, 16}, {2, 1, 16}}) {
    for (int zero = 0; zero <= 3; ++zero) {
      config.optimizer.zero_stage = zero;
      const ExactCost cost = forecast_exact_cost(RunPlan(config, grid, Device::cuda), 1);
      const StepCost& sized = cost.with_settings;
      BOOST_TEST_CONTEXT(to_string(grid) << ", ZeRO-" << zero) {
        BOOST_TEST(cost.settings.size() ==
                   (grid.tp < 8 ? 1U : 0U) + (grid.dp > 1 && zero < 2 ? 1U : 0U));
        BOOST_TEST(sized.traffic.tp == cost.normal.traffic.tp);
        BOOST_TEST(sized.traffic.dp == cost.normal.traffic.dp);
        BOOST_TEST(sized.traffic.pipeline == cost.normal.traffic.pipeline);
        BOOST_TEST(sized.peak_bytes <= 1.2 * cost.normal.peak_bytes);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(groups_are_split_where_whole_ones_would_leave_replicas_waiting) {
  Config config = llama_405b();
  config.parallelism.exact = true;
  config.parallelism.exact_accumulation = 64;
  const auto notes_on = [&](int dp, Index run) {
    const RunPlan plan(config, {8, dp, 16}, Device::cuda);
    BOOST_TEST(plan.batch().run == run);
    BOOST_TEST(plan.batch().rounds() == ceil_div(2048, dp));
    Findings findings;
    plan.remark(findings);
    return join(findings.notes, "\n");
  };
  BOOST_TEST(notes_on(32, 64) + notes_on(8, 64) == "");
  BOOST_TEST(test::contains(notes_on(24, 1), "do not divide among 24 replicas"));
  BOOST_TEST(test::contains(notes_on(64, 1), "exact_accumulation"));
}

BOOST_AUTO_TEST_CASE(each_saving_shrinks_its_own_kind_of_memory) {
  const GridShape grid{8, 128, 16};
  const Config plain = llama_405b();
  const auto ratio = [&](Use use, const auto& change) {
    Config config = plain;
    change(config);
    return static_cast<double>(bytes_for(config, grid, use)) /
           static_cast<double>(bytes_for(plain, grid, use));
  };
  BOOST_TEST(ratio(Use::optimizer, [](Config& c) { c.optimizer.zero_stage = 1; }) < 0.01);
  BOOST_TEST(ratio(Use::gradients, [](Config& c) { c.optimizer.zero_stage = 2; }) < 0.3);
  BOOST_TEST(ratio(Use::weights, [](Config& c) { c.optimizer.zero_stage = 3; }) < 0.3);
  BOOST_TEST(ratio(Use::activations,
                   [](Config& c) { c.parallelism.recompute = Recompute::selective; }) < 0.5);
  BOOST_TEST(ratio(Use::activations, [](Config& c) { c.parallelism.recompute = Recompute::full; }) <
             0.05);
  BOOST_TEST(ratio(Use::activations, [](Config& c) { c.parallelism.sequence_parallel = false; }) >
             1.4);
  BOOST_TEST(ratio(Use::activations, [](Config& c) { c.tokens.sequence_length *= 10; }) < 10.01);
}

BOOST_AUTO_TEST_CASE(interleaving_trades_traffic_for_a_smaller_bubble) {
  Config config = llama_405b();
  const RunPlan plain(config, {8, 128, 16}, Device::cuda);
  config.parallelism.virtual_stages = 3;
  const RunPlan interleaved(config, {8, 128, 16}, Device::cuda);
  BOOST_TEST(pipeline_bubble(plain) == 15.0 / 31);
  BOOST_TEST(pipeline_bubble(interleaved) == 15.0 / 63);
  BOOST_TEST(forecast_traffic(plain).pipeline == 16.0 * 2 * 1024 * 16384 * 2);
  BOOST_TEST(forecast_traffic(interleaved).pipeline == 3 * forecast_traffic(plain).pipeline);
}

BOOST_AUTO_TEST_CASE(the_search_ranks_only_grids_that_fit) {
  Config config = llama_405b();
  config.model.layers = 8;
  config.tokens.global_batch_size = 32;
  const std::vector<GridOption> options =
      search_grids(config, 16, Device::cuda, 1, Index{80} << 30);
  BOOST_TEST_REQUIRE(options.size() > 1U);
  for (const GridOption& option : options) {
    BOOST_TEST(option.peak_bytes <= Index{80} << 30);
    BOOST_TEST(option.relative_time >= options.front().relative_time);
  }
  BOOST_TEST(search_grids(config, 16, Device::cuda, 1, 1 << 30).at(0).peak_bytes > 1 << 30);
}

BOOST_AUTO_TEST_CASE(the_automatic_grid_is_the_fastest_of_all_that_leave_a_margin) {
  Config config = llama_405b();
  config.model.layers = 4;
  config.tokens.global_batch_size = 12;
  for (const Index gib : {100, 60, 25}) {
    Resources resources{12, 4, Device::cuda, 1, gib * 1'000'000'000};
    const GridSetting best = settle_best_grid(config, {}, resources).value_or(GridSetting{});
    resources.memory_per_rank = gib * 900'000'000;
    const GridSetting expected = settle_each_grid(config, {}, resources).at(0);
    BOOST_TEST(best.step_seconds == expected.step_seconds);
    BOOST_TEST((best.peak_bytes <= resources.memory_per_rank) == (gib > 25));
  }
  config.parallelism = {.exact = true, .exact_max_tp = 2};
  for (const GridSetting& setting : settle_each_grid(config, {}, {12, 4, Device::cuda}))
    BOOST_TEST(setting.grid.tp <= 2);
}

BOOST_AUTO_TEST_CASE(metrics_keep_each_step_once_and_every_digit) {
  const test::Scratch scratch;
  const std::string path = scratch.write(
      "metrics.jsonl", "{\"step\": 1}\n{\"step\": 2}\n{\"step\": 3}\n{\"step\": 4, \"lo");
  for (const Index last_step : {9, 1}) {
    MetricsFile file(path, last_step);
    file.add_save_stall(1);
    BOOST_TEST(test::read_file(path).size() == 12U * std::min<Index>(last_step, 3));
  }
  MetricsFile file(path, 1);
  file.append({.step = 2,
               .consumed_samples = 8,
               .tokens = 64,
               .result = {0.1 + 0.2, 1e-300, 0, {.total = 0.5}},
               .validation_loss = 2.5});
  file.add_save_stall(0.25);
  BOOST_TEST(test::read_file(path).starts_with(
      "{\"step\": 1}\n"
      R"({"step": 2, "loss": 0.30000000000000004, "grad_norm": 1e-300, "lr": 0.0, )"
      R"("consumed_samples": 8, "step_seconds": 0.5, "tokens_per_second": 128.0, )"
      R"("val_loss": 2.5, )"));
  BOOST_TEST(test::read_file(path).ends_with(", \"save_stall_seconds\": 0.25}\n"));
  file.append({.step = 3, .result = {NAN}});
  BOOST_TEST(test::contains(test::read_file(path), R"({"step": 3, "loss": null, )"));
  const MetricsFile restarted(path, 2);
  BOOST_TEST(test::read_file(path).ends_with("0.25}\n"));
}

BOOST_AUTO_TEST_CASE(metrics_resume_after_their_last_whole_row) {
  const test::Scratch scratch;
  const std::string rows = "{\"step\": 1}\n{\"step\": 2}";
  for (const std::string& tail :
       {std::string(), std::string("\r\n\n"),
        std::string("\n{\"step\": 2, \"val_losses\": {\"a\": 1}"), std::string("\n\0\0\n", 4)}) {
    const std::string path = scratch.write("metrics.jsonl", rows + tail);
    const MetricsFile file(path, 2);
    BOOST_TEST(test::read_file(path) == rows + "\n");
  }
}

BOOST_AUTO_TEST_SUITE_END()
