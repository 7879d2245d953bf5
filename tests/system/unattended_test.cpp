// What lets a run go on without its owner.
#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include "anygrid/core/text.hpp"
#include "support/job.hpp"

namespace anygrid::test {
namespace {

Outcome train_with(const std::string& variable, const Job& job, const Words& flags, int ranks = 1) {
  Words arguments = job.arguments("train");
  arguments.emplace_back("--device=cpu");
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  Words command = launch(arguments, ranks);
  command.insert(command.begin(), {"env", variable});
  return Process(command).wait();
}

/// Its script finds the job's scratch folder in $0, and the checkpoint in $1.
std::string after_save(const Job& job, const std::string& script) {
  return "checkpoints.after_save=[sh, -c, " + json_quote(script) + ", " +
         json_quote(job.scratch().path()) + "]";
}

nlohmann::json plan_of(const Job& job, const Words& flags = {"--ranks=1"}) {
  Words arguments = job.arguments("plan");
  arguments.insert(arguments.end(), {"--json", "--device=cpu"});
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return nlohmann::json::parse(run(arguments).out);
}

BOOST_AUTO_TEST_SUITE(unattended)

BOOST_AUTO_TEST_CASE(a_grid_is_chosen_on_request_and_after_a_loss_of_nodes) {
  const Job unbroken({"parallelism.exact=true"});
  unbroken.train();
  Job job({"parallelism.exact=true"});
  check_says(train_with("A=", job, {"--grid=auto", "--pp=3", "--stop-at=2"}, 3).out,
             {"--grid auto chose --tp 1 --dp 1 --pp 3"});
  BOOST_TEST(train_with("A=", job, {"--grid=auto", "--tp=3"}, 2).status == 2);
  BOOST_TEST(plan_of(job, {"--ranks=3", "--grid=auto",
                           "--set=parallelism={exact: true, pp: 3}"})["grid"]["pp"] == 3);
  BOOST_TEST(train_with("A=", job, {"--grid=best"}).status == 2);
  BOOST_TEST(train_with("A=", job, {"--tp=4"}, 3).status == 2);
  check_says(train_with("ANYGRID_FIT_GRID=1", job, {"--tp=4", "--stop-at=4"}, 3).err,
             {"does not fit the 3 ranks"});
  check_says(train_with("ANYGRID_FIT_GRID=1", job, {"--pp=2", "--dp=4"}, 2).out,
             {"TP=1 x DP=1 x PP=2 on 2 ranks"});
  BOOST_TEST(same_bits(job.checkpoint(6), unbroken.checkpoint(6)));
}

BOOST_AUTO_TEST_CASE(the_wrapper_hears_of_progress_and_of_divergence) {
  const auto events_of = [](const Job& job) {
    const std::string path = job.scratch().write("events", "");
    train_with("ANYGRID_EVENTS=" + path, job, {"--stop-at=2"});
    return read_file(path);
  };
  BOOST_TEST(events_of(Job()) == "started\nsaved 2\ndone\n");
  BOOST_TEST(events_of(Job({"model.init_method.std=1e30"})) == "started\ndiverged\n");
  BOOST_TEST(events_of(Job({"general.time_limit_seconds=0.01",
                            "checkpoints.save_initial_state=true"})) == "started\n");
}

BOOST_AUTO_TEST_CASE(the_time_limit_goes_by_the_last_measured_save_unless_one_is_given) {
  Job job({"general.time_limit_seconds=1000"});
  job.train({}, {"--stop-at=1"});
  BOOST_TEST(job.metrics()[0].at("save_seconds") > 0);
  job.scratch().write("out/metrics.jsonl", "{\"step\": 1}\n{\"step\": 2, \"save_seconds\": 600}\n");
  check_says(job.train({.tp = 2}, {}, 75).err, {"two saves of 10 min"});
  job.set("checkpoints.save_seconds=700");
  check_says(job.train({}, {}, 75).err, {"two saves of 11 min"});
  job.set("checkpoints.save_seconds=7").train();
}

BOOST_AUTO_TEST_CASE(named_steps_are_saved_and_outlive_retention_also_at_a_restart) {
  Job job({"checkpoints.keep_last=1", "checkpoints.keep_steps=[0, 2]"});
  job.train({}, {"--stop-at=4"});
  job.set("checkpoints.keep_steps=[4]").train({.dp = 2}, {"--stop-at=5"});
  job.set("checkpoints.keep_steps=null").train();
  BOOST_TEST(job.saved_steps() == (std::vector<long>{0, 2, 4, 6}));
}

BOOST_AUTO_TEST_CASE(training_does_not_wait_for_the_command_but_retention_and_the_end_do) {
  Job job({"checkpoints.keep_last=1", "checkpoints.checkpoint_interval=2"});
  // The program is itself an MPI program, and must not take itself for a rank.
  job.set(after_save(job, R"(until [ -e "$0/out/step-00000006.h5" ]; do sleep 0.05; done
                             "$ANYGRID" verify "$1" >>"$0/verified" && exit 3)"));
  const Outcome outcome = job.train({.dp = 2});
  for (const long step : {2, 4, 6}) {
    check_says(read_file(job.scratch() / "verified"), {job.checkpoint(step) + " is sound"});
    check_says(outcome.err, {"exited with status 3 for " + job.checkpoint(step)});
  }
  BOOST_TEST(job.saved_steps() == std::vector<long>{6});
}

BOOST_AUTO_TEST_CASE(a_command_that_hangs_is_killed_at_the_time_limit_and_left_to_the_next_job) {
  Job job(
      {"checkpoints.keep_last=1", "general.time_limit_seconds=4", "checkpoints.save_seconds=0.01"});
  job.set(after_save(job, "trap '' TERM; sleep 1000"));
  check_says(job.train({.dp = 2}).err, {"will run that for " + job.checkpoint(3)});
  BOOST_TEST(job.saved_steps() == (std::vector<long>{3, 6}));
  job.set("general.time_limit_seconds=null").set(after_save(job, R"(ls "$1" >>"$0/seen")"));
  job.train();
  job.train();
  BOOST_TEST(read_file(job.scratch() / "seen") ==
             job.checkpoint(3) + "\n" + job.checkpoint(6) + "\n");
  BOOST_TEST(job.saved_steps() == std::vector<long>{6});
}

BOOST_AUTO_TEST_CASE(a_command_may_print_although_the_log_has_no_reader) {
  Job job;
  Words command = job.set(after_save(job, R"(echo copying && cp "$1" "$0/copy")")).command({});
  command.insert(command.begin(), {"bash", "-c", R"("$@" 2>&1 | true)", "-"});
  Process(command).wait();
  BOOST_TEST(same_bits(job.scratch() / "copy", job.checkpoint(6)));
}

BOOST_AUTO_TEST_CASE(a_command_is_seen_to_fail_although_the_parent_ignores_its_children) {
  Job job;
  Words command = job.set(after_save(job, "exit 3")).command({});
  command.insert(command.begin(), {"bash", "-c", R"(trap '' CHLD; exec "$@")", "-"});
  check_says(Process(command).wait().err, {"exited with status 3 for " + job.checkpoint(6)});
}

BOOST_AUTO_TEST_CASE(a_missing_program_stops_only_a_new_run) {
  Job job;
  const std::string setting = "--set=checkpoints.after_save=[no-such-program]";
  check_says(job.train({}, {setting}, 2).err, {"no-such-program is no executable file"});
  job.train({}, {"--stop-at=1"});
  check_says(job.train({}, {setting}).err, {"could not be started"});
}

BOOST_AUTO_TEST_CASE(a_rate_that_jumps_at_a_restart_is_pointed_out) {
  Job job;
  job.train({}, {"--stop-at=5"});
  BOOST_TEST(job.set("tokens.train_steps=7").train({}, {"--stop-at=6"}).err == "");
  job.set("optimizer.learning_rate_scheduler.lr_decay_steps=1000");
  check_says(job.train().err, {"jumps from 0.001 at step 6 to 0.005 at step 7"});
}

BOOST_AUTO_TEST_CASE(plan_sizes_the_rest_of_a_run) {
  Job job({"tokens.train_steps=100", "checkpoints.keep_last=2", "checkpoints.keep_every=10",
           "checkpoints.keep_steps=[1]"});
  const nlohmann::json fresh = plan_of(job, {"--ranks=2", "--ranks-per-node=1"});
  BOOST_TEST(fresh["step_seconds"] > plan_of(job, {"--ranks=2"})["step_seconds"]);
  // Steps 1, 30, 60, 90 and 100, and while a save is under way three more at most.
  BOOST_TEST(fresh["disk_bytes"] == 8 * fresh["checkpoint_bytes"].get<long>());
  BOOST_TEST(fresh["learning_rate"].dump() == R"({"first":0.0,"last":0.001,"peak":0.005})");
  BOOST_TEST(fresh["warnings"].empty());

  job.train({}, {"--stop-at=4"});
  const nlohmann::json later = plan_of(job.set("tokens.global_batch_size=2"));
  const long samples = 4 * 7 + 96 * 2;
  BOOST_TEST(later["total_tokens"] == 16 * samples);
  const nlohmann::json& data = later["datasets"][0];
  BOOST_TEST(data["epochs"].get<double>() == samples / data["samples"].get<double>());
  BOOST_TEST(later["rank_hours"].get<double>() == 96 * later["step_seconds"].get<double>() / 3600,
             boost::test_tools::tolerance(1e-12));

  job.set("tokens.train_steps=1e6").set("optimizer.learning_rate_scheduler.lr_decay_steps=2e6");
  check_says(plan_of(job)["warnings"].dump(), {"by heart", "ends at step 2000002"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test
