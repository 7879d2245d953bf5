// Kills, lost writes, quotas and stalls in the middle of a save or a load, on every way of writing.
#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/raw_file.hpp"
#include "anygrid/core/stopwatch.hpp"
#include "faults.hpp"

namespace anygrid::test {
namespace {

using Steps = std::vector<long>;

/// Which of rank 1's writes to a checkpoint; they are all tensors.
Fault on_write(int number, const std::string& effect, const std::string& name = "step-") {
  return {.call = "write", .name = name, .number = number, .rank = 1, .effect = effect};
}

void await_file(const std::string& path) {
  for (const Stopwatch waiting; access(path.c_str(), F_OK) != 0; usleep(5000))
    BOOST_TEST_REQUIRE(waiting.seconds() < 60);
}

BOOST_AUTO_TEST_SUITE(saves)

BOOST_DATA_TEST_CASE(kills_inside_saves_lose_nothing, kWays, way) {
  const FaultyJob job(
      {"tokens.train_steps=100", "checkpoints.checkpoint_interval=1", "checkpoints.keep_last=2"});
  const Way wide{way.name, 4, way.io, way.components};
  long newest = 0;
  for (Fault fault : std::vector<Fault>{{.call = "write", .number = 1, .rank = 0},
                                        {.call = "write", .number = 9, .rank = 3},
                                        {.call = "fsync", .number = 1, .rank = 1},
                                        {.call = "close", .number = 1, .rank = 2},
                                        {.call = "rename", .number = 1, .rank = 0}}) {
    const std::string doomed = checkpoint_path("", newest + 2);
    fault.name = doomed;
    fault.effect = "kill";
    BOOST_TEST(job.train_under(wide, fault).status != 0);
    BOOST_TEST(job.holds(doomed + "."), "the kill at " << fault.call << " missed the save");
    BOOST_TEST_REQUIRE(job.saved_steps().back() == ++newest);
    for (const long step : job.saved_steps()) run({"verify", job.checkpoint(step)});
  }
  const Words stop{fmt::format("--stop-at={}", newest + 2)};
  const FaultyJob whole({"tokens.train_steps=100"});
  whole.train({}, stop);
  job.train({.dp = 2}, stop);
  BOOST_TEST(job.curve() == whole.curve());
  BOOST_TEST(same_bits(job.folder(), whole.folder()));
  BOOST_TEST(job.saved_steps() == (Steps{newest + 1, newest + 2}));
  BOOST_TEST(!job.holds(".partial"));
}

BOOST_DATA_TEST_CASE(a_quota_that_strikes_in_a_save_ends_the_job_and_spoils_nothing, kWays, way) {
  for (const Fault& fault :
       {on_write(5, "quota", "step-00000003"), Fault{"close", "step-00000003", 1, 1, "quota"}}) {
    for (const char* background : {"true", "false"}) {
      const FaultyJob job({"checkpoints.checkpoint_interval=1",
                           fmt::format("checkpoints.async_save={}", background)});
      const Outcome outcome = job.train_under(way, fault);
      BOOST_TEST(outcome.status == 1);
      BOOST_TEST(contains(outcome.err, "error: saving step 3 failed: cannot write"), outcome.err);
      BOOST_TEST(contains(outcome.err,
                          "quota exceeded; free some space, or set "
                          "checkpoints.keep_last to less than 2"),
                 outcome.err);
      BOOST_TEST((job.saved_steps() == Steps{1, 2} && !job.holds(".partial")));
    }
  }
}

BOOST_DATA_TEST_CASE(a_first_checkpoint_that_does_not_read_back_displaces_nothing, kWays, way) {
  const FaultyJob job({"checkpoints.keep_last=1"});
  job.train({}, {"--stop-at=3"});
  const Outcome outcome = job.train_under(way, on_write(4, "garble"));
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(contains(outcome.err, "saving step 6 failed: it did not read back"), outcome.err);
  BOOST_TEST((job.saved_steps() == Steps{3} && job.holds("step-00000006.h5.damaged")));
  BOOST_TEST(read_file(job.folder() + "/latest.txt") == "3\n");
  job.train();
  BOOST_TEST(job.saved_steps() == Steps{6});
}

BOOST_AUTO_TEST_CASE(a_file_whose_metadata_did_not_arrive_is_not_published) {
  const FaultyJob job;
  const Outcome outcome =
      job.train_under(kDirect, {.call = "write", .name = "step-", .rank = 0, .effect = "garble"});
  BOOST_TEST(contains(outcome.err, "saving step 3 failed: what was written cannot be read back"),
             outcome.err);
  BOOST_TEST((outcome.status == 1 && !job.holds("step-")));
}

BOOST_AUTO_TEST_CASE(training_and_saving_go_on_while_the_first_checkpoint_is_read_back) {
  const FaultyJob job({"checkpoints.checkpoint_interval=1", "checkpoints.keep_last=2",
                       "checkpoints.async_save=false"});
  Process process(
      job.command_under(kOmpio, {.call = "uncache", .name = "step-", .effect = "hold"}));
  job.wait_for_step(4, process);
  // Only a fourth file has to wait, since a quota may hold no more than keep_last + 1.
  usleep(200'000);
  BOOST_TEST(job.saved_steps() == (Steps{1, 2, 3}));
  job.release();
  BOOST_TEST(process.wait().status == 0);
  BOOST_TEST(job.saved_steps() == (Steps{5, 6}));
  const auto count = [calls = job.calls()](const std::string& kind, const std::string& path) {
    return std::ranges::count_if(
        calls, [&](const Call& call) { return call.kind == kind && call.path == path; });
  };
  BOOST_TEST((count("uncache", job.checkpoint(1)) == 2 && count("read", job.checkpoint(1)) > 0));
  BOOST_TEST(count("read", job.checkpoint(2)) == 0);
}

BOOST_AUTO_TEST_CASE(a_slow_read_back_that_holds_a_save_up_is_no_stall) {
  const FaultyJob job({"checkpoints.checkpoint_interval=1", "checkpoints.keep_last=2",
                       "general.stall_timeout_seconds=2", "m.num_hidden_layers=4"});
  const Outcome outcome =
      job.train_under(kDirect, {.call = "uncache", .name = "step-", .effect = "slow"});
  BOOST_TEST((outcome.status == 0 && job.saved_steps() == Steps{5, 6}), outcome.err);
}

BOOST_AUTO_TEST_CASE(the_read_back_covers_the_metadata_as_the_disk_has_it) {
  const FaultyJob job;
  Process process(job.command_under(kOmpio, {.call = "uncache", .name = "step-", .effect = "hold"},
                                    {"--stop-at=1"}));
  await_file(job.checkpoint(1));
  RawFile(job.checkpoint(1), RawFile::Mode::write).write(200, "damage", 6);
  job.release();
  BOOST_TEST(contains(process.wait().err, "its metadata or its texts have changed"));
  BOOST_TEST(job.saved_steps().empty());
}

BOOST_AUTO_TEST_CASE(a_stop_saves_without_waiting_for_the_read_back) {
  const FaultyJob source;
  source.train({}, {"--stop-at=3"});
  FaultyJob job({"checkpoints.keep_last=1", "checkpoints.checkpoint_interval=1000000",
                 "checkpoints.save_initial_state=true", "tokens.train_steps=1000000"});
  job.set("general.kill_switch_path=" + job.scratch() / "stop");
  Process process(job.command_under(kOmpio,
                                    {.call = "uncache", .name = "out/step-", .effect = "hold"},
                                    {"--resume", source.folder()}));
  await_file(job.checkpoint(3));
  job.scratch().write("out/step-00000001.h5", "for retention to remove");
  job.wait_for_step(1, process);
  job.scratch().write("stop", "");
  for (const Stopwatch waiting; job.saved_steps().size() < 3 && waiting.seconds() < 20;)
    usleep(5000);
  BOOST_TEST(job.saved_steps().size() == 3U);
  job.release();
  BOOST_TEST((process.wait().status == 0 && job.saved_steps().size() == 1U));
}

BOOST_AUTO_TEST_CASE(a_load_that_retention_will_trust_reads_past_the_page_cache) {
  const FaultyJob job({"checkpoints.keep_last=1"});
  job.train();
  job.train_under(kOmpio, {});
  BOOST_TEST(std::ranges::count(job.calls(), "uncache", &Call::kind) == 2);
}

BOOST_AUTO_TEST_CASE(a_read_back_that_fails_removes_nothing_and_tries_the_next_checkpoint) {
  const FaultyJob job({"checkpoints.keep_last=1"});
  job.train({}, {"--stop-at=2"});
  const Fault unreadable{.call = "uncache", .name = "step-00000003"};
  const Outcome outcome = job.train_under(kOmpio, unreadable, {"--stop-at=3"});
  BOOST_TEST(contains(outcome.err, "warning: step 3 was not read back"), outcome.err);
  BOOST_TEST((outcome.status == 0 && job.saved_steps() == Steps{2, 3}));

  const FaultyJob longer({"checkpoints.keep_last=1", "tokens.train_steps=60"});
  BOOST_TEST(longer.train_under(kOmpio, unreadable).status == 0);
  BOOST_TEST(longer.saved_steps() == Steps{60});
}

BOOST_DATA_TEST_CASE(a_file_that_cannot_be_read_is_never_called_damaged, kWays, way) {
  const FaultyJob job;
  job.train();
  for (const char* call : {"read", "stat"}) {
    const Outcome outcome = job.train_under(way, {.call = call, .name = "step-00000006"});
    BOOST_TEST((outcome.status == 1 && contains(outcome.err, "Input/output error")), outcome.err);
    BOOST_TEST((!job.holds(".damaged") && job.metrics().size() == 6U));
  }
}

BOOST_DATA_TEST_CASE(the_stall_timeout_names_a_rank_whose_disk_hangs, kWays, way) {
  const FaultyJob job({"general.stall_timeout_seconds=1"});
  const Outcome outcome = job.train_under(way, on_write(3, "hold"));
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(contains(outcome.err, "stuck elsewhere: rank 1 on"), outcome.err);
}

BOOST_AUTO_TEST_CASE(the_stall_timeout_ends_a_lone_rank_whose_disk_hangs) {
  const FaultyJob job({"general.stall_timeout_seconds=0.5"});
  const Outcome outcome =
      job.train_under(kOneRank, {.call = "fsync", .name = "step-", .effect = "hold"});
  BOOST_TEST((outcome.status == 1 && contains(outcome.err, "the checkpoint's disk")), outcome.err);
}

// An NFS client widens a write to the whole page if it has that cached, or if it may read it.
BOOST_AUTO_TEST_CASE(the_direct_way_caches_no_page_of_a_file_before_its_last_write) {
  const FaultyJob job;
  BOOST_TEST_REQUIRE(job.train_under(kDirect, {}, {"--stop-at=1"}).status == 0);
  bool could_read = false;
  int writes = 0;
  for (const Call& call : job.calls()) {
    if (!contains(call.path, "step-00000001.h5.")) continue;
    if (call.kind == "open" && (call.detail & O_ACCMODE) != O_WRONLY) could_read = true;
    if (call.kind != "write") continue;
    BOOST_TEST_REQUIRE(!could_read);
    ++writes;
  }
  BOOST_TEST(writes > 33);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test
