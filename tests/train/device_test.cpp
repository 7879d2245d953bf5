#include "anygrid/train/device.hpp"

#include <boost/test/unit_test.hpp>

#include <cstdlib>

#include "../../src/train/device_shares.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/train/device_memory.hpp"
#include "support/scratch.hpp"
#include "support/world.hpp"

namespace anygrid {

BOOST_AUTO_TEST_SUITE(device)

BOOST_AUTO_TEST_CASE(ranks_divide_the_cores_that_they_share) {
  const CoreSet all(0xfff);
  BOOST_TEST(share_of_cores({all}, 0, {}) == 12);
  BOOST_TEST(share_of_cores({all, all, all}, 2, {}) == 4);
  BOOST_TEST(share_of_cores(std::vector(5, all), 0, {}) == 2);
  BOOST_TEST(share_of_cores(std::vector(13, all), 0, {}) == 1);
  // Two ranks on one socket, and one on the other.
  const std::vector sockets = {CoreSet(0x03f), CoreSet(0xfc0), CoreSet(0x03f)};
  BOOST_TEST(share_of_cores(sockets, 0, {}) == 3);
  BOOST_TEST(share_of_cores(sockets, 1, {}) == 6);
  BOOST_TEST(share_of_cores({all, all}, 0, 4.5) == 2);
}

BOOST_AUTO_TEST_CASE(the_tightest_quota_above_a_control_group_counts) {
  const test::Scratch root;
  root.write("proc/self/cgroup", "0::/jobs/one\n");
  root.write("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  BOOST_TEST(!cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  BOOST_TEST(cpu_quota(root.path()).value() == 8);
  root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  BOOST_TEST(cpu_quota(root.path()).value() == 2.5);

  root.write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/old\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "-1\n");
  BOOST_TEST(!cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "300000\n");
  BOOST_TEST(cpu_quota(root.path()).value() == 3);
}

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
