#include "anygrid/train/device.hpp"

#include <boost/test/unit_test.hpp>

#include <cstdlib>

#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/cores.hpp"
#include "anygrid/train/device_memory.hpp"
#include "support/scratch.hpp"
#include "support/world.hpp"

namespace anygrid {

BOOST_AUTO_TEST_SUITE(device)

BOOST_AUTO_TEST_CASE(the_ranks_of_a_node_must_fit_it_together,
                     *boost::unit_test::label("parallel")) {
  const Communicator& world = test::world();
  const test::Scratch own;
  std::string root = own.path();
  world.broadcast(root);
  const auto refusal = [&](Index each) {
    return test::error_of([&] { expect_host_memory(each, "Advice.", world, root); });
  };
  const Index share = (Index{1} << 20) / world.size();
  BOOST_TEST(refusal(Index{1} << 62) == "");  // Nothing is known.

  own.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 1000 kB\nSwapFree: 24 kB\n");
  own.write("proc/self/cgroup", "0::/job/task\n");
  own.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  BOOST_TEST(refusal(share) == "");
  BOOST_TEST(test::contains(refusal(share + 1), "can spare only 1.00 MiB. Advice."));
  BOOST_TEST(test::contains(refusal(Index{1} << 62), "EiB"));

  own.write("sys/fs/cgroup/job/memory.max", "524288\n");
  BOOST_TEST(refusal(share / 2) == "");
  BOOST_TEST(test::contains(refusal(share), "is 512 KiB"));
  own.write("proc/self/cgroup", "4:memory:/job\n");
  own.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "262144\n");
  BOOST_TEST(test::contains(refusal(share), "is 256 KiB"));

  setenv("ANYGRID_OVERCOMMIT", "1", 1);
  BOOST_TEST(refusal(share) == "");
  unsetenv("ANYGRID_OVERCOMMIT");
}

BOOST_AUTO_TEST_CASE(ranks_take_different_gpus_whatever_each_can_see) {
  using Choices = std::vector<int>;
  const std::vector<std::string> both = {"a", "b"};
  BOOST_TEST((assign_gpus({both, both, both}) == Choices{0, 1, 0}));
  BOOST_TEST((assign_gpus({{"a"}, {"b"}}) == Choices{0, 0}));
  BOOST_TEST((assign_gpus({both, {"c", "d"}, both, {"c", "d"}}) == Choices{0, 0, 1, 1}));
  BOOST_TEST((assign_gpus({both, {"b", "a"}}) == Choices{0, 0}));
}

BOOST_AUTO_TEST_CASE(threads_follow_the_environment, *boost::unit_test::label("parallel")) {
  const Communicator& world = test::world();
  const auto choose = [&] { return choose_device("cpu", world); };
  setenv("OMP_NUM_THREADS", "3,1", 1);
  BOOST_TEST(choose().threads == 3);
  if (world.rank() == world.size() - 1) setenv("OMP_NUM_THREADS", "many", 1);
  BOOST_TEST(test::contains(test::error_of(choose), "OMP_NUM_THREADS is \"many\""));
  unsetenv("OMP_NUM_THREADS");
  BOOST_TEST(choose().threads <= std::max<int>(1, own_cores().count() / world.size()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid
