#include "anygrid/layout/detail/zigzag.hpp"

#include <boost/test/unit_test.hpp>

#include <vector>

using namespace anygrid;

BOOST_AUTO_TEST_SUITE(zigzag_parts)

BOOST_AUTO_TEST_CASE(the_pairs_cover_a_sequence_once_and_none_is_empty) {
  for (int pairs = 1; pairs <= 7; ++pairs) {
    for (Index length = 2 * pairs; length <= 130; ++length) {
      const Zigzag zigzag{length, pairs};
      std::vector<int> uses(length);
      Index most = 0;
      for (Index pair = 0; pair < pairs; ++pair) {
        most = std::max(most, zigzag.tokens_of(pair));
        for (const Range part : zigzag.parts_of(pair)) {
          BOOST_TEST_REQUIRE(!part.empty());
          for (Index at = part.begin; at < part.end; ++at) ++uses[at];
        }
      }
      BOOST_TEST_REQUIRE(std::ranges::count(uses, 1) == length);
      BOOST_TEST_REQUIRE(zigzag.most_tokens() == most);
    }
  }
}

BOOST_AUTO_TEST_CASE(all_pairs_see_as_many_keys_and_suit_fused_attention) {
  const Zigzag zigzag{32768, 3};
  for (Index pair = 0; pair < 3; ++pair) {
    double keys = 0;
    for (const Range part : zigzag.parts_of(pair)) {
      BOOST_TEST(part.size() % 8 == 0);
      keys += 0.5 * static_cast<double>(part.end * part.end - part.begin * part.begin);
    }
    BOOST_TEST(keys == 32768.0 * 32768 / 2 / 3, boost::test_tools::tolerance(0.002));
  }
}

BOOST_AUTO_TEST_SUITE_END()
