#include <boost/test/unit_test.hpp>
#include <unistd.h>

#include <cstdio>

#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/core/text.hpp"
#include "support/job.hpp"

namespace anygrid::test {
namespace {

using Steps = std::vector<long>;

/// The default job, unbroken and on one rank.
const Job& unbroken_job() {
  static const Job job;
  if (job.saved_steps().empty()) job.train();
  return job;
}

std::string assignment(const std::string& key, const std::string& path) {
  return key + "=" + json_quote(path);
}

Progress progress_of(const std::string& path) {
  return CheckpointReader(path).header().progress;
}

/// A job that is to start from step 3 of the unbroken one, and saves what it starts from.
struct Branch : Job {
  explicit Branch(const Words& overrides = {}) : Job(overrides) {
    set(assignment("checkpoints.resume_checkpoint_path", unbroken_job().checkpoint(3)));
    set("checkpoints.save_initial_state=true");
  }
};

BOOST_AUTO_TEST_SUITE(restart)

BOOST_AUTO_TEST_CASE(tp4_to_tp2_with_two_replicas_keeps_every_bit) {
  const Job first;
  first.train({.tp = 4, .dp = 2}, {"--stop-at=3"});
  const Job second({"checkpoints.save_initial_state=true"});
  second.train({.tp = 2, .dp = 2}, {"--resume", first.folder()});
  BOOST_TEST(same_bits(first.checkpoint(3), second.checkpoint(3)));
  first.train({.tp = 2, .dp = 2});
  BOOST_TEST(same_bits(first.checkpoint(6), second.checkpoint(6)));
  BOOST_TEST(distance(first.curve(), unbroken_job().curve()) < 1e-4);
}

// Decay by name, the tied matrix and its moments, Adam's step, the rate and the samples all show
// in the bits. The restarts fall in the warm-up, at its end and in the decay.
BOOST_AUTO_TEST_CASE(a_new_grid_at_every_step_is_the_same_run) {
  const Words settings{"parallelism.exact=true", "parallelism.exact_accumulation=2",
                       "parallelism.tp_mode=REDUCE_SCATTER",
                       "optimizer.weight_decay_exclude_named_params=['.*norm.*']"};
  const Job whole(settings);
  const Job parts(settings);
  whole.train();
  int step = 0;
  for (const Shape shape : {Shape{.tp = 2}, Shape{.pp = 3}, Shape{.dp = 4, .zero = 3},
                            Shape{.dp = 2, .pp = 2, .zero = 1}, Shape{.tp = 3}, Shape{}})
    parts.train(shape, {fmt::format("--stop-at={}", ++step)});
  BOOST_TEST(parts.curve() == whole.curve());
  BOOST_TEST(same_bits(parts.checkpoint(6), whole.checkpoint(6)));
}

BOOST_AUTO_TEST_CASE(the_same_command_continues_after_its_source_is_gone) {
  const Job job;
  const std::string source =
      job.scratch().write("old/base.h5", read_file(unbroken_job().checkpoint(3)));
  const std::string link = job.scratch() / "link";
  BOOST_TEST(symlink("old", link.c_str()) == 0);
  job.train({}, {"--resume", link + "/base.h5", "--stop-at=4"});
  std::remove(source.c_str());
  std::remove(link.c_str());
  job.train({}, {"--resume", link + "/base.h5"});
  BOOST_TEST(same_bits(job.checkpoint(6), unbroken_job().checkpoint(6)));
  check_says(job.train().out, {"already at step 6"});
}

BOOST_AUTO_TEST_CASE(a_folder_takes_no_new_source_but_its_newest_file) {
  const Job job;
  check_says(job.train({}, {"--resume", job.scratch().path()}, 2).err,
             {"--resume", "holds no checkpoint"});
  job.train({}, {"--resume", job.folder() + "/.", "--stop-at=4"});
  for (const std::string& source : {job.checkpoint(3), unbroken_job().folder()})
    check_says(job.train({}, {"--resume", source}, 2).err, {source, "new checkpoints_path"});
  BOOST_TEST(job.saved_steps() == (Steps{3, 4}));

  job.train({}, {"--resume", job.checkpoint(4), "--stop-at=5"});
  job.train({}, {"--resume", job.checkpoint(4)});
  BOOST_TEST(job.curve() == unbroken_job().curve());
}

BOOST_AUTO_TEST_CASE(a_folder_with_a_nanotron_run_is_left_alone) {
  const Job job;
  const std::string latest = job.scratch().write("out/latest.txt", "40");
  job.scratch().write("out/40/model_config.json", "{}");
  job.scratch().write("out/40/model/weights", "");
  check_says(job.train({}, {}, 2).err, {"another program's run", "init_method.path"});
  BOOST_TEST(read_file(latest) == "40");
}

BOOST_AUTO_TEST_CASE(weights_alone_begin_a_new_run_once) {
  Job job({assignment("model.init_method.path", unbroken_job().folder()),
           "model.init_method.std=null", "checkpoints.save_initial_state=true",
           "tokens.sequence_length=8"});
  job.set(assignment("checkpoints.resume_checkpoint_path", job.folder()));
  check_says(job.train({}, {"--stop-at=1"}).out,
             {"the weights of " + unbroken_job().checkpoint(6)});
  const std::string differences =
      run({"diff", job.checkpoint(0), unbroken_job().checkpoint(6)}, 1).out;
  BOOST_TEST(!contains(differences, "\nmodel/"));
  check_says(differences, {"step: 0 against 6", "optimizer/exp_avg/model.norm.weight"});
  job.train({}, {"--stop-at=2"});
  BOOST_TEST((progress_of(job.checkpoint(2)) == Progress{2, 14, 2}));
}

BOOST_AUTO_TEST_CASE(the_load_keys_act_on_the_source_and_not_on_a_requeue) {
  const Branch without_moments({"checkpoints.load_optimizer=false"});
  without_moments.train({}, {"--stop-at=4"});
  without_moments.train({}, {"--stop-at=5"});
  BOOST_TEST((progress_of(without_moments.checkpoint(3)) == Progress{3, 21, 0}));
  BOOST_TEST((progress_of(without_moments.checkpoint(5)) == Progress{5, 35, 2}));

  const Branch from_zero({"checkpoints.load_lr_scheduler=false", "tokens.sequence_length=8"});
  from_zero.train({}, {"--stop-at=1"});
  from_zero.train({}, {"--stop-at=2"});
  BOOST_TEST((progress_of(from_zero.checkpoint(2)) == Progress{2, 14, 5}));
  check_says(run({"diff", from_zero.checkpoint(0), unbroken_job().checkpoint(3)}, 1).out,
             {"\n0 of "});
}

BOOST_AUTO_TEST_CASE(another_model_or_other_data_is_refused) {
  for (const auto& [edit, words] : std::map<std::string, Words>{
           {"m.intermediate_size=64", {"intermediate_size was 50, and is 64"}},
           {"m.rms_norm_eps=0.01", {"rms_norm_eps"}},
           {"m.tie_word_embeddings=false", {"tie_word_embeddings"}},
           {"tokens.sequence_length=8", {"stage"}},
           {"data.seed=9", {"stage"}}}) {
    const Branch job({edit});
    check_says(job.train({}, {}, 2).err, words);
    BOOST_TEST(job.saved_steps().empty());
  }
}

BOOST_AUTO_TEST_CASE(only_an_explicit_key_changes_the_batch) {
  Job job({"tokens.global_batch_size=null", "parallelism.dp=2"});
  job.train({}, {"--stop-at=1"});
  job.set("parallelism.dp=3");
  check_says(job.train({}, {"--stop-at=2"}).out, {"global batch stays at the checkpoint's 4"});
  job.train({.dp = 2}, {"--stop-at=3"});
  BOOST_TEST(progress_of(job.checkpoint(3)).consumed_samples == 12);

  job.set("tokens.micro_batch_size=3");
  check_says(job.train({}, {}, 2).err, {"tokens.global_batch_size to 4", "or to 9"});
  job.set("tokens.global_batch_size=9");
  check_says(job.train({}, {"--stop-at=4"}).out, {"tokens.global_batch_size changes from 4 to 9"});
  BOOST_TEST(progress_of(job.checkpoint(4)).consumed_samples == 21);
}

BOOST_AUTO_TEST_CASE(a_new_schedule_applies_and_is_printed) {
  const Branch job({"optimizer.learning_rate_scheduler.min_decay_lr=0.004"});
  check_says(job.train().out, {"min_decay_lr changes from 0.001 to 0.004"});
  BOOST_TEST(job.metrics().back().at("lr") == 0.004, boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(exact_mode_refuses_what_would_change_its_bits) {
  Job job({"parallelism.exact=true"});
  job.train({}, {"--stop-at=1"});
  job.set("tokens.micro_batch_size=3").set("parallelism.exact_max_tp=2");
  job.set("parallelism.exact_accumulation=2");
  check_says(job.train({}, {}, 2).err,
             {"micro_batch_size is 3", "exact_max_tp gives 2 slices", "exact_accumulation is 2"});
  job.set("parallelism.exact=false").set("parallelism.exact_max_tp=null");
  check_says(job.train().out, {"parallelism.exact changes from true to false"});
}

BOOST_AUTO_TEST_CASE(plan_says_where_a_job_would_start_and_changes_nothing) {
  const Job job;
  job.train({}, {"--stop-at=4"});
  job.scratch().write("out/step-00000004.h5", "");
  Words plan = job.arguments("plan");
  plan.insert(plan.end(), {"--ranks=2", "--device=cpu"});
  const Outcome outcome = run(plan);
  check_says(outcome.out, {"step 3 of " + job.checkpoint(3)});
  check_says(outcome.err, {job.checkpoint(4) + " is damaged"});
  BOOST_TEST(job.saved_steps() == (Steps{3, 4}));
}

BOOST_AUTO_TEST_CASE(plan_shows_exact_modes_cost_and_the_settings_that_lower_it) {
  Words plan = {"plan", "input/llama-8b.yaml", "--ranks=32", "--set=parallelism.exact=true"};
  const std::string sized = run(plan, 2).out;  // Its data is not here.
  BOOST_TEST((contains(sized, "(1.00x)") && !contains(sized, "cheaper")), sized);
  plan.insert(plan.end(),
              {"--set=parallelism.exact_max_tp=8", "--set=parallelism.exact_accumulation=1"});
  check_says(
      run(plan, 2).out,
      {"(2.50x)", "--set parallelism.exact_max_tp=2 --set parallelism.exact_accumulation=32"});
  plan.emplace_back("--json");
  check_says(run(plan, 2).out, {"normal_mode", "cheaper_exact_mode", "exact_accumulation=32"});
}

// Guards the promise that stored runs stay usable. Never replace the file or these figures.
BOOST_AUTO_TEST_CASE(a_committed_format_1_checkpoint_resumes) {
  const std::string stored = "tests/system/format-1";
  BOOST_TEST(contains(run({"verify", stored}).out, "step 3, digest 0c2db9a0c60ca91a"));
  const std::vector<double> losses{5.335847, 5.138364, 4.937501};
  for (const Shape shape : {Shape{}, Shape{.tp = 2}, Shape{.dp = 3, .zero = 3}, Shape{.pp = 2}}) {
    const Job job;
    run({"train", stored + "/config.yaml", "--resume", stored, "--device=cpu",
         fmt::format("--tp={}", shape.tp), fmt::format("--pp={}", shape.pp),
         fmt::format("--zero={}", shape.zero), "--set",
         assignment("checkpoints.checkpoints_path", job.folder()), "--set",
         "checkpoints.save_initial_state=true"},
        0, shape.tp * shape.dp * shape.pp);
    BOOST_TEST(same_bits(job.checkpoint(3), stored));
    std::vector<double> continued;
    for (const Metrics& row : job.metrics()) continued.push_back(row.at("loss"));
    BOOST_TEST(distance(continued, losses) < 1e-5);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test
