#include <boost/test/unit_test.hpp>
#include <unistd.h>

#include <array>

#include "anygrid/comm/grid.hpp"
#include "selftest/checks.hpp"
#include "selftest/device_array.hpp"
#include "setting.hpp"
#include "stand_in/stand_in.hpp"
#include "support/world.hpp"

namespace anygrid::checks {
namespace {

/// Runs `action` with a GPU for each rank, and then with two for all.
template <typename Action>
void over_nccl_and_host_memory(const Communicator& ranks, const Action& action) {
  for (const int gpus : {8, 2}) {
    const test::Setting node("STAND_IN_GPUS", std::to_string(gpus));
    const DeviceChoice device = choose_device("cuda", ranks);
    BOOST_TEST(device.ranks_share_gpu == (gpus < ranks.size()));
    action(device);
  }
}

DeviceArray filled_with(Backend& backend, Index count, double value) {
  DeviceArray values(backend, DType::f32, count);
  for (Index i = 0; i < count; ++i) values.set(i, value);
  values.upload();
  return values;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_collectives, *boost::unit_test::label("parallel"))

BOOST_AUTO_TEST_CASE(all_pass_the_selftest) {
  // The stand-in's work grows with the square of the group, so this takes three ranks.
  const Communicator three = test::world().split(test::world().rank() / 3);
  if (test::world().rank() >= 3) return;
  over_nccl_and_host_memory(three, [&](const DeviceChoice& device) {
    int rows = 0;
    check_collectives(device, three, [&](const Outcome& outcome) {
      BOOST_TEST(outcome.failure == "", outcome.name << ": " << outcome.failure);
      ++rows;
    });
    BOOST_TEST(rows >= 10);
  });
}

BOOST_AUTO_TEST_CASE(a_ring_in_which_all_send_first_does_not_block) {
  if (test::world().size() == 1) return;  // One stage has no links.
  over_nccl_and_host_memory(test::world(), [](const DeviceChoice& device) {
    const int stages = test::world().size();
    const Grid grid(test::world(), {.pp = stages}, *device.backend, device.ranks_share_gpu);
    const DeviceArray out = filled_with(*device.backend, 100'000, grid.point().pp);
    DeviceArray in = filled_with(*device.backend, 400'000, -1);
    constexpr std::array kTurns = {Direction::forward, Direction::backward, Direction::forward,
                                   Direction::backward};
    std::vector<Pending> sends;
    for (const Direction direction : kTurns) {
      const Link to = grid.outgoing(direction);
      sends.push_back(to.group->exchange(std::array{Message{to.peer, out.device()}}, {}));
    }
    for (Index turn = 3; turn >= 0; --turn) {
      const Link from = grid.incoming(kTurns[turn]);
      const Tensor part = in.device().matrix(1, 100'000, turn * 100'000);
      from.group->exchange({}, std::array{Message{from.peer, part}}).wait();
    }
    in.download();
    // Nobody has waited for a send, and the last ones must still arrive.
    test::world().barrier();
    for (Pending& send : sends) send.wait();
    for (Index turn = 0; turn < 4; ++turn) {
      const int sender = (grid.point().pp + (turn % 2 == 0 ? stages - 1 : 1)) % stages;
      BOOST_TEST(in.get(turn * 100'000 + 99'999) == sender);
    }
  });
}

BOOST_AUTO_TEST_CASE(a_pipeline_leaves_the_gpu_to_compute) {
  const DeviceChoice device = choose_device("cuda", test::world());
  const Index before = stand_in::nccl_blocks();
  const Grid grid(test::world(), {.pp = test::world().size()}, *device.backend, false);
  // Four links, and the group of the two ends, which is idle while they are in use.
  BOOST_TEST(stand_in::nccl_blocks() - before <= 4 * 4 + 32);
}

BOOST_AUTO_TEST_CASE(the_wait_for_a_late_rank_is_counted_once) {
  over_nccl_and_host_memory(test::world(), [](const DeviceChoice& device) {
    const Communicator& world = test::world();
    const Grid grid(world, {.dp = world.size()}, *device.backend, device.ranks_share_gpu);
    DeviceArray values = filled_with(*device.backend, 10, 1);
    // The last rank starts only once the first has been waiting for a while.
    const bool is_first = world.rank() == 0 && world.size() > 1;
    world.barrier();
    if (world.rank() == world.size() - 1) usleep(500'000);
    grid.dp().all_reduce(values.device()).wait();
    values.download();
    BOOST_TEST(values.get(9) == world.size());
    const double waited = grid.dp().take_wait_seconds();
    if (is_first) BOOST_TEST(waited > 0.1);
    BOOST_TEST(grid.dp().take_wait_seconds() == 0);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::checks
