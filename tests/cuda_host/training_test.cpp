// Whole jobs, run by a program whose GPU is the stand-in.

#include <boost/test/unit_test.hpp>

#include "setting.hpp"
#include "support/examples.hpp"

namespace anygrid::test {
namespace {

/// What rounding may do to four steps' losses and gradient norms.
constexpr double kFloat32Distance = 1e-4;
constexpr double kBfloat16Distance = 3e-2;

const Words kOnGpu = {"--device=cuda"};
const Words kHalfOnGpu = {"--device=cuda", "--stop-at=2"};
const std::string kFloat32 = "model.dtype=float32";
const std::string kBfloat16 = "model.dtype=bfloat16";

/// Four steps, with heads wide enough for cuDNN.
Words short_run(const Words& more) {
  Words overrides = {"tokens.train_steps=4", "m.head_dim=8", "general.stall_timeout_seconds=60"};
  overrides.insert(overrides.end(), more.begin(), more.end());
  return overrides;
}

std::vector<double> curve_on_cpu(const Words& more = {}) {
  const Job job(short_run(more));
  job.train();
  return job.curve();
}

double tolerance_for(const std::string& dtype) {
  return dtype == kFloat32 ? kFloat32Distance : kBfloat16Distance;
}

void expect_cpu_curve(const std::string& dtype, Shape shape, Words more) {
  const std::vector<double> expected = curve_on_cpu(more);
  more.push_back(dtype);
  const Job job(short_run(more));
  job.train(shape, kOnGpu);
  BOOST_TEST(distance(job.curve(), expected) < tolerance_for(dtype));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(training_on_the_stand_in)

BOOST_AUTO_TEST_CASE(selftest_passes) {
  const Scratch folder;
  const Outcome outcome = run({"selftest", "--device=cuda", "--folder", folder.path()});
  BOOST_TEST(contains(outcome.out, "cuDNN 9.19.0 attention"));
  BOOST_TEST(contains(outcome.out, " passed, 0 failed"));
  BOOST_TEST(outcome.err == "");
}

BOOST_AUTO_TEST_CASE(a_full_grid_follows_the_cpu_and_restarts_to_the_bit) {
  const std::vector<double> expected = curve_on_cpu();
  for (const std::string& dtype : {kFloat32, kBfloat16}) {
    const Shape grid{.tp = 2, .dp = 2, .pp = 2, .zero = 1};
    const Job unbroken(short_run({dtype}));
    const Outcome outcome = unbroken.train(grid, kOnGpu);
    BOOST_TEST(contains(outcome.out, "8 GPUs for 8 ranks"));
    BOOST_TEST(distance(unbroken.curve(), expected) < tolerance_for(dtype));
    BOOST_TEST((distance(unbroken.curve(), expected) > kFloat32Distance) == (dtype == kBfloat16));

    const Job restarted(short_run({dtype}));
    restarted.train(grid, kHalfOnGpu);
    restarted.train(grid, kOnGpu);
    BOOST_TEST(restarted.curve() == unbroken.curve());
    BOOST_TEST(same_bits(restarted.checkpoint(4), unbroken.checkpoint(4)));
  }
}

BOOST_AUTO_TEST_CASE(zero_3_with_sequence_parallelism_and_interleaving) {
  const Words features = {"m.num_hidden_layers=4", "parallelism.pp_virtual_stages=2",
                          "parallelism.tp_mode=REDUCE_SCATTER"};
  expect_cpu_curve(kFloat32, {.tp = 2, .dp = 2, .pp = 2, .zero = 3}, features);
  expect_cpu_curve(kBfloat16, {.tp = 2, .dp = 2, .pp = 2, .zero = 3}, features);
}

BOOST_AUTO_TEST_CASE(every_option_of_the_model_on_an_uneven_grid) {
  const Words features = {"m.attention_bias=true", "m.mlp_bias=true",
                          "m.qk_norm=true",        "m.sliding_window_size=5",
                          "m.z_loss_enabled=true", "m.tie_word_embeddings=false",
                          "m.pad_token_id=32",     "parallelism.recompute_layer=true"};
  expect_cpu_curve(kFloat32, {.tp = 3, .dp = 2, .zero = 2}, features);
  expect_cpu_curve(kBfloat16, {.tp = 3}, features);
}

BOOST_AUTO_TEST_CASE(ranks_share_a_gpu) {
  const Setting node("STAND_IN_GPUS", "1");
  expect_cpu_curve(kFloat32, {.tp = 2, .dp = 2, .pp = 2, .zero = 3},
                   {"parallelism.tp_mode=REDUCE_SCATTER"});
  expect_cpu_curve(kBfloat16, {.dp = 2, .pp = 2, .zero = 1}, {});
}

// Any launch of the first step may be the first of its kernel.
BOOST_AUTO_TEST_CASE(loading_kernels_cannot_deadlock_a_pipeline) {
  const Setting fault("STAND_IN_FAULT", "always-loading");
  for (const char* schedule : {"parallelism.pp_engine=1f1b", "parallelism.pp_engine=afab",
                               "parallelism.pp_virtual_stages=2"}) {
    const Job job({schedule, "m.num_hidden_layers=6", "tokens.global_batch_size=17",
                   "tokens.train_steps=1", "general.stall_timeout_seconds=20"});
    job.train({.pp = 3}, kOnGpu);
    BOOST_TEST(job.saved_steps() == std::vector<long>{1});
  }
  const Job job({"m.num_hidden_layers=4", "parallelism.pp_virtual_stages=2", "tokens.train_steps=1",
                 "general.stall_timeout_seconds=20"});
  job.train({.dp = 2, .pp = 2, .zero = 3}, kOnGpu);
  BOOST_TEST(job.saved_steps() == std::vector<long>{1});
  const Job experts(
      {"m.num_experts=3", "tokens.train_steps=1", "general.stall_timeout_seconds=20"});
  experts.train({.dp = 3, .pp = 2, .ep = 3}, kOnGpu);
  BOOST_TEST(experts.saved_steps() == std::vector<long>{1});
}

BOOST_AUTO_TEST_CASE(exact_mode_gives_the_same_bits_on_two_grids) {
  for (const std::string& dtype : {kFloat32, kBfloat16}) {
    const Words overrides = short_run(
        {dtype, "parallelism.exact=true", "parallelism.exact_accumulation=2", "m.qk_norm=true"});
    const Job one(overrides);
    Job many(overrides);
    many.set("parallelism.tp_mode=REDUCE_SCATTER");
    one.train({}, kOnGpu);
    many.train({.tp = 2, .dp = 2, .pp = 2, .zero = 3}, kHalfOnGpu);
    many.train({.tp = 3, .dp = 2, .zero = 1}, kOnGpu);
    BOOST_TEST(many.curve() == one.curve());
    BOOST_TEST(same_bits(many.checkpoint(4), one.checkpoint(4)));
  }
}

BOOST_AUTO_TEST_CASE(the_summary_and_the_checkpoint_name_the_attention_that_runs) {
  const auto masked_run = [](const Words& more) {
    Words overrides = short_run({"m._use_doc_masking=true", "m.head_dim=16", "m.eos_token_id=10"});
    overrides.insert(overrides.end(), more.begin(), more.end());
    return overrides;
  };
  const std::vector<double> expected = curve_on_cpu(masked_run({}));
  const auto train = [&](const Words& more, const std::string& path, const std::string& warning) {
    const Job job(masked_run(more));
    const Outcome outcome = job.train({.pp = 2}, kOnGpu);
    BOOST_TEST(contains(outcome.out, path));
    BOOST_TEST(contains(run({"inspect", job.checkpoint(4)}).out, path));
    BOOST_TEST((warning.empty() ? outcome.err.empty() : contains(outcome.err, warning)),
               outcome.err);
    BOOST_TEST(distance(job.curve(), expected) < tolerance_for(more.front()));
    return job.curve();
  };
  BOOST_TEST(train({kBfloat16}, "attention (document bias)", "") ==
             train({kBfloat16}, "attention (document bias)", ""));
  train({kBfloat16, "general.deterministic=false"}, "attention (ragged, not deterministic)", "");
  train({kFloat32}, "blocked attention", "need model.dtype: bfloat16");
}

BOOST_AUTO_TEST_CASE(context_parallelism_follows_the_cpu_in_every_form) {
  Words settings = {"tokens.sequence_length=48",        "tokens.train_steps=2",
                    "tokens.global_batch_size=3",       "m.head_dim=16",
                    "m.sliding_window_size=[0, 13, 0]", "m.eos_token_id=10"};
  const auto train = [&](const Words& more, Shape shape, const std::string& path) {
    Words overrides = short_run(settings);
    overrides.insert(overrides.end(), more.begin(), more.end());
    const Job job(overrides);
    const Outcome outcome = job.train(shape, kOnGpu);
    BOOST_TEST(contains(outcome.out, path));
    BOOST_TEST(distance(job.curve(), curve_on_cpu(settings)) < tolerance_for(more[0]));
  };
  train({kBfloat16}, {.cp = 3}, "attention (causal)\n");
  settings.emplace_back("m._use_doc_masking=true");
  train({kBfloat16}, {.tp = 2, .cp = 2}, "attention (document bias)\n");
  train({kBfloat16, "general.deterministic=false"}, {.pp = 2, .cp = 2},
        "(ragged, not deterministic)\n");
  train({kFloat32}, {.zero = 3, .cp = 2}, "blocked attention");
}

BOOST_AUTO_TEST_CASE(every_cp_gives_exact_modes_bits) {
  const Words overrides = short_run(
      {kBfloat16, "parallelism.exact=true", "parallelism.exact_max_cp=3",
       "parallelism.exact_max_tp=2", "tokens.sequence_length=48", "tokens.global_batch_size=3",
       "m.num_hidden_layers=2", "m._use_doc_masking=true", "m.eos_token_id=10"});
  const Job one(overrides);
  const Job many(overrides);
  one.train({}, kOnGpu);
  many.train({.cp = 3}, kHalfOnGpu);
  many.train({.tp = 2, .zero = 1, .cp = 2}, kOnGpu);
  BOOST_TEST(same_bits(many.checkpoint(4), one.checkpoint(4)));
}

// Rounding can change a token's choice, so only float32 is held to the CPU's curve.
BOOST_AUTO_TEST_CASE(experts_follow_the_cpu_and_keep_exact_modes_bits) {
  Words experts = {"m.num_experts=5", "m.moe_intermediate_size=16", "m.num_hidden_layers=2",
                   "m.shared_expert_intermediate_size=8", "tokens.global_batch_size=5"};
  expect_cpu_curve(kFloat32, {.tp = 2, .dp = 2, .zero = 1, .ep = 2}, experts);
  const std::vector<double> expected = curve_on_cpu(experts);
  experts.insert(experts.end(),
                 {kBfloat16, "parallelism.exact=true", "parallelism.exact_max_tp=2"});
  const Job one(short_run(experts));
  const Job many(short_run(experts));
  one.train({}, kOnGpu);
  many.train({.dp = 2, .pp = 2, .zero = 1, .ep = 2}, kHalfOnGpu);
  many.train({.dp = 4, .zero = 3, .ep = 4}, kOnGpu);
  BOOST_TEST(same_bits(many.checkpoint(4), one.checkpoint(4)));
  BOOST_TEST(one.metrics()[3].at("loss") == expected[3 * 4 + 1],
             boost::test_tools::tolerance(kBfloat16Distance));
}

BOOST_AUTO_TEST_CASE(an_expert_with_several_tiles_follows_the_cpu) {
  expect_cpu_curve(
      kFloat32, {},
      {"m.num_experts=2", "m.moe_intermediate_size=8", "m.num_hidden_layers=1",
       "tokens.train_steps=1", "tokens.micro_batch_size=70", "tokens.global_batch_size=70"});
}

BOOST_AUTO_TEST_CASE(fine_tuning_follows_the_cpu) {
  const TuningJob on_cpu(short_run({}));
  on_cpu.train();
  const TuningJob on_gpu(short_run({kBfloat16}));
  BOOST_TEST(contains(on_gpu.train({.pp = 2}, kOnGpu).out, "attention (document bias)"));
  BOOST_TEST(distance(on_gpu.curve(), on_cpu.curve()) < kBfloat16Distance);
}

BOOST_AUTO_TEST_CASE(tp_overlap_follows_the_cpu) {
  for (const char* mode : {"parallelism.tp_mode=ALL_REDUCE", "parallelism.tp_mode=REDUCE_SCATTER"})
    expect_cpu_curve(kBfloat16, {.tp = 3}, {mode, "parallelism.tp_overlap=true"});
}

// So many tokens that the products are cut, which changes the stand-in's bits as it may cuBLASLt's.
BOOST_AUTO_TEST_CASE(tp_overlap_keeps_exact_modes_bits) {
  const Words overrides = short_run(
      {kFloat32, "parallelism.exact=true", "parallelism.exact_max_tp=3", "m.num_hidden_layers=1",
       "tokens.train_steps=1", "tokens.micro_batch_size=129", "tokens.global_batch_size=129"});
  const Job plain(overrides);
  Job overlapped(overrides);
  plain.train({}, kOnGpu);
  overlapped.set("parallelism.tp_overlap=true").train({.tp = 3}, kOnGpu);
  BOOST_TEST(same_bits(overlapped.checkpoint(1), plain.checkpoint(1)));
  Job split(overrides);
  split.set("parallelism.tp_overlap=true").set("parallelism.tp_mode=REDUCE_SCATTER");
  split.train({.tp = 3}, kOnGpu);
  BOOST_TEST(same_bits(split.checkpoint(1), plain.checkpoint(1)));
}

BOOST_AUTO_TEST_CASE(checkpoints_move_between_devices_and_precisions) {
  Job job(short_run({}));
  job.train({}, {"--stop-at=1"});
  job.train({.tp = 2}, kHalfOnGpu);
  BOOST_TEST(distance(job.curve(), curve_on_cpu({"tokens.train_steps=2"})) < kFloat32Distance);
  job.set(kBfloat16).train({.dp = 2, .zero = 3}, {"--device=cuda", "--stop-at=3"});
  job.train();
  BOOST_TEST(distance(job.curve(), curve_on_cpu()) < kBfloat16Distance);
}

BOOST_AUTO_TEST_CASE(updates_too_small_for_bf16_survive_restarts) {
  const Words overrides =
      short_run({kBfloat16, "optimizer.learning_rate_scheduler.learning_rate=1e-6",
                 "optimizer.learning_rate_scheduler.min_decay_lr=1e-6"});
  const Job unbroken(overrides);
  const Job restarted(overrides);
  unbroken.train({}, kOnGpu);
  for (int step = 1; step <= 4; ++step) {
    restarted.train({}, {"--device=cuda", "--stop-at=" + std::to_string(step)});
  }
  BOOST_TEST(same_bits(restarted.checkpoint(4), unbroken.checkpoint(4)));
  // The master weights do move, the norms' too, which start at 1 where bf16 is coarsest.
  const Outcome moved = run({"diff", restarted.checkpoint(3), restarted.checkpoint(4)}, 1);
  BOOST_TEST(contains(moved.out, "\nmodel/model.norm.weight: "));
}

// With one batch over and over and no update, leftover gradients or a stray scale show in the norm.
BOOST_AUTO_TEST_CASE(gradients_are_cleared_at_every_zero_stage) {
  std::vector<double> first_norms;
  for (const std::string& dtype : {kFloat32, kBfloat16}) {
    for (int zero = 0; zero <= 3; ++zero) {
      const Job job(short_run({dtype, "tokens.train_steps=3", "tokens.global_batch_size=8",
                               "optimizer.learning_rate_scheduler.learning_rate=0",
                               "optimizer.learning_rate_scheduler.min_decay_lr=0"}));
      job.scratch().write("text.txt", std::string(1000, 'a'));
      job.train({.dp = 2, .zero = zero}, kOnGpu);
      BOOST_TEST_REQUIRE(job.metrics().size() == 3);
      first_norms.push_back(job.metrics()[0].at("grad_norm"));
      for (const Metrics& row : job.metrics())
        BOOST_TEST(row.at("grad_norm") == first_norms.back());
      BOOST_TEST(distance({first_norms.back()}, {first_norms.front()}) < tolerance_for(dtype));
      BOOST_TEST(distance({first_norms.back()}, {first_norms.end()[-1 - zero]}) < kFloat32Distance);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(faults_on_the_stand_in)

BOOST_AUTO_TEST_CASE(cudnn_that_fails_its_check_is_not_used) {
  const Job blocked(short_run({kBfloat16}));
  {
    const Setting wish("ANYGRID_ATTENTION", "blocked");
    BOOST_TEST(contains(blocked.train({}, kOnGpu).out, "blocked attention"));
  }
  for (const auto& [name, reason] :
       {std::pair("cudnn-wrong", "on a small case its output is off by"),
        std::pair("cudnn-refuses", "\"no engine\"")}) {
    const Setting fault("STAND_IN_FAULT", name);
    const Job job(short_run({kBfloat16}));
    BOOST_TEST(contains(job.train({}, kOnGpu).err, reason));
    BOOST_TEST(job.curve() == blocked.curve());
  }
  const Setting wish("ANYGRID_ATTENTION", "fast");
  BOOST_TEST(contains(Job().train({}, kOnGpu, 2).err, "'fast': set it to auto, bias or blocked"));
}

BOOST_AUTO_TEST_CASE(a_crash_in_cudnns_check_ends_the_job_with_the_remedy) {
  const Setting fault("STAND_IN_FAULT", "cudnn-crashes");
  const std::string error = Job(short_run({kBfloat16})).train({.dp = 2}, kOnGpu, 1).err;
  BOOST_TEST(contains(error, "unusable for this job. Set ANYGRID_ATTENTION=blocked"));
}

BOOST_AUTO_TEST_CASE(a_product_without_a_kernel_is_named) {
  const Setting fault("STAND_IN_FAULT", "cublas-refuses");
  BOOST_TEST(contains(Job().train({}, kOnGpu, 1).err, "cuBLASLt has no kernel for the product"));
}

BOOST_AUTO_TEST_CASE(an_nccl_failure_or_stall_ends_the_job) {
  {
    const Setting fault("STAND_IN_FAULT", "nccl-error");
    const std::string error = Job().train({.tp = 2}, kOnGpu, 1).err;
    BOOST_TEST(contains(error, "its tensor-parallel group: NCCL failed: remote process exited"));
  }
  const Setting fault("STAND_IN_FAULT", "nccl-stall");
  const std::string error =
      Job({"general.stall_timeout_seconds=3"}).train({.tp = 2}, kOnGpu, 1).err;
  BOOST_TEST(contains(error, "for an NCCL operation in its tensor-parallel group"));
}

BOOST_AUTO_TEST_CASE(one_hardware_queue_is_not_accepted) {
  const Setting habit("CUDA_DEVICE_MAX_CONNECTIONS", "1");
  const Job job({"tokens.train_steps=1"});
  job.train({}, kOnGpu);
  BOOST_TEST(job.saved_steps() == std::vector<long>{1});
}

BOOST_AUTO_TEST_CASE(running_out_of_memory_names_the_buffer) {
  const Setting memory("STAND_IN_MIB", "48");
  const std::string error = Job({"m.intermediate_size=20000"}).train({.dp = 2}, kOnGpu, 1).err;
  BOOST_TEST(contains(error, "out of memory for the "));
  BOOST_TEST(error.find("out of memory") == error.rfind("out of memory"));
}

BOOST_AUTO_TEST_CASE(a_node_without_a_usable_gpu_says_why) {
  {
    const Setting fault("STAND_IN_FAULT", "old-driver");
    BOOST_TEST(contains(Job().train({}, kOnGpu, 2).err,
                        "supports CUDA 12.4, and this build needs CUDA 13"));
  }
  const Setting node("STAND_IN_GPUS", "0");
  const Setting hidden("CUDA_VISIBLE_DEVICES", "");
  BOOST_TEST(
      contains(Job().train({}, {"--device=auto"}).out, "CUDA_VISIBLE_DEVICES='' leaves no GPU"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
