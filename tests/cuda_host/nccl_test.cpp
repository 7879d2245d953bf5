// How NCCL's groups start and end.

#include <boost/test/unit_test.hpp>

#include "anygrid/comm/grid.hpp"
#include "anygrid/train/device.hpp"
#include "selftest/checks.hpp"
#include "setting.hpp"
#include "stand_in/stand_in.hpp"
#include "support/job.hpp"
#include "support/world.hpp"

namespace {
int uneven_all_gathers = 0;
}

// Open MPI sends this one's messages pair by pair.
int MPI_Iallgatherv(const void* from, int count, MPI_Datatype from_type, void* to,
                    const int* counts, const int* starts, MPI_Datatype to_type, MPI_Comm group,
                    MPI_Request* request) {
  ++uneven_all_gathers;
  return PMPI_Iallgatherv(from, count, from_type, to, counts, starts, to_type, group, request);
}

namespace anygrid::test {

BOOST_AUTO_TEST_SUITE(nccl_groups, *boost::unit_test::label("parallel"))

BOOST_AUTO_TEST_CASE(start_without_a_message_between_every_two_ranks) {
  const DeviceChoice device = choose_device("cuda", world());
  const int before = uneven_all_gathers;
  const Grid grid(world(), {.dp = world().size()}, *device.backend, false);
  BOOST_TEST(uneven_all_gathers == before);
}

// Unconnected, the sender would wait for the receiver, which waits for it in the barrier.
BOOST_AUTO_TEST_CASE(of_experts_connect_every_pair_before_the_routing_needs_it) {
  const DeviceChoice device = choose_device("cuda", world());
  const int ranks = world().size();
  const Grid grid(world(), {.dp = ranks}, {.ep = ranks}, *device.backend, false);
  const Allocation memory = device.backend->allocate(8);
  const Message message{ranks - 1 - world().rank(), {memory.get(), DType::byte, 1, 8, 8}};
  const bool sends = world().rank() < ranks / 2;
  Pending pending;
  if (sends) pending = grid.ep().exchange({&message, 1}, {});
  world().barrier();
  if (world().rank() >= ranks - ranks / 2) pending = grid.ep().exchange({}, {&message, 1});
  pending.wait();
  BOOST_CHECK_NO_THROW(device.backend->synchronize());
}

BOOST_AUTO_TEST_CASE(take_no_more_blocks_than_they_are_given) {
  if (world().size() != 6) return;
  const auto blocks_with = [](const char* cap, GridShape shape) {
    const Setting blocks("ANYGRID_NCCL_BLOCKS", cap);
    const DeviceChoice device = choose_device("cuda", world());
    const Index before = stand_in::nccl_blocks();
    const Grid grid(world(), shape, *device.backend, false);
    return stand_in::nccl_blocks() - before;
  };
  BOOST_TEST(blocks_with("0", {.tp = 2, .dp = 3}) == 2 * 32);
  BOOST_TEST(blocks_with("12", {.tp = 2, .dp = 3}) == 2 * 12);
  // Two stages have four links, which keep their own limit, and the group of the two ends.
  BOOST_TEST(blocks_with("12", {.dp = 3, .pp = 2}) == 2 * 12 + 4 * 4);
}

BOOST_AUTO_TEST_CASE(are_tried_by_the_selftest_even_on_a_single_gpu) {
  if (world().rank() > 0) return;
  const Communicator alone = world().alone();
  const DeviceChoice device = choose_device("cuda", alone);
  const auto failures = [&] {
    Words found;
    checks::check_collectives(device, alone, [&](const checks::Outcome& row) {
      if (row.name.starts_with("NCCL")) found.push_back(row.failure + row.remark);
    });
    return found;
  };
  BOOST_TEST(failures() == Words({"", ""}));
  const Setting fault("STAND_IN_FAULT", "nccl-flips-a-bit");
  BOOST_TEST(contains(failures().at(0), "element 0 of 3 is"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(nccl_jobs)

BOOST_AUTO_TEST_CASE(the_exit_status_and_the_output_outlast_open_communicators) {
  const Setting fault("STAND_IN_FAULT", "nccl-crashes-at-exit");
  const Job job({"general.time_limit_seconds=0.01"});
  BOOST_TEST(contains(job.train({.pp = 3}, {"--device=cuda"}, 75).out, "continues the run"));
}

BOOST_AUTO_TEST_CASE(a_cap_on_blocks_keeps_exact_mode) {
  const Setting blocks("ANYGRID_NCCL_BLOCKS", "8");
  const Words overrides = {"parallelism.exact=true", "tokens.train_steps=1"};
  const Job one(overrides);
  const Job many(overrides);
  one.train({}, {"--device=cuda"});
  many.train({.tp = 2, .dp = 2}, {"--device=cuda"});
  BOOST_TEST(same_bits(many.checkpoint(1), one.checkpoint(1)));
}

BOOST_AUTO_TEST_CASE(ranks_with_different_or_bad_caps_end_the_job) {
  const Job job;
  const auto error_with = [&](const std::string& second) {
    const Words rank = job.command({}, {"--device=cuda"});
    Words command = {"mpirun", "-n", "1", "env", "ANYGRID_NCCL_BLOCKS=8"};
    command.insert(command.end(), rank.begin(), rank.end());
    command.insert(command.end(), {":", "-n", "1", "env", "ANYGRID_NCCL_BLOCKS=" + second});
    command.insert(command.end(), rank.begin(), rank.end());
    const Outcome outcome = Process(command).wait(60);
    BOOST_TEST(outcome.status == 2);
    return outcome.err;
  };
  BOOST_TEST(contains(error_with(""), "ANYGRID_NCCL_BLOCKS ranges from 0 to 8"));
  BOOST_TEST(contains(error_with("many"), "ANYGRID_NCCL_BLOCKS is \"many\""));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
