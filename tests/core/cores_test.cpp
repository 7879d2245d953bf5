#include "anygrid/core/cores.hpp"

#include <boost/test/unit_test.hpp>

#include "support/scratch.hpp"

namespace anygrid {

BOOST_AUTO_TEST_SUITE(cores)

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

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid
