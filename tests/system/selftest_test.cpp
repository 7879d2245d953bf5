#include <boost/test/unit_test.hpp>
#include <unistd.h>

#include "support/job.hpp"

namespace anygrid::test {

BOOST_AUTO_TEST_SUITE(selftest)

BOOST_AUTO_TEST_CASE(passes_on_the_cpu_and_leaves_nothing_behind) {
  const Scratch folder;
  const Outcome outcome = run({"selftest", "--device", "cpu", "--folder", folder.path()}, 0, 2);
  BOOST_TEST(contains(outcome.out, "33 passed, 0 failed"), outcome.out);
  BOOST_TEST(contains(outcome.out, "ok, mpio (parallel HDF5)"), outcome.out);
  BOOST_TEST(rmdir(folder.path().c_str()) == 0);
}

BOOST_AUTO_TEST_CASE(refuses_a_missing_folder_before_any_work) {
  const Scratch folder;
  const Outcome outcome = run({"selftest", "--device", "cpu", "--folder", folder / "gone"}, 2, 2);
  BOOST_TEST(contains(outcome.err, folder / "gone"));
  BOOST_TEST(outcome.out.empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
