#include "anygrid/comm/communicator.hpp"

#include <boost/test/unit_test.hpp>

#include <array>

#include "support/scratch.hpp"
#include "support/world.hpp"

namespace anygrid {

BOOST_AUTO_TEST_SUITE(communicator, *boost::unit_test::label("parallel"))

BOOST_AUTO_TEST_CASE(reduces_each_type) {
  const Communicator& world = test::world();
  const Index ranks = world.size();
  BOOST_TEST(world.reduced(world.rank() + 0.5, Reduce::sum) == 0.5 * ranks * ranks);
  BOOST_TEST(world.reduced(world.rank() + 0.5, Reduce::max) == ranks - 0.5);
  BOOST_TEST(world.reduced(-(Index{world.rank()} << 40), Reduce::min) == -((ranks - 1) << 40));

  const std::uint64_t top = ~std::uint64_t{0};
  BOOST_TEST(world.reduced(top, Reduce::sum) == top - ranks + 1);
  BOOST_TEST(world.reduced<std::uint64_t>(world.rank() == 0 ? top : 1, Reduce::max) == top);
  BOOST_TEST(world.reduced<std::uint64_t>(world.rank() == 0 ? 1 : top, Reduce::min) == 1U);
}

BOOST_AUTO_TEST_CASE(broadcasts_and_gathers_texts_of_any_length) {
  const Communicator& world = test::world();
  const auto text_of = [](int rank) { return std::string(rank * 3000, static_cast<char>(rank)); };
  for (const int root : {0, world.size() - 1}) {
    std::string text = text_of(world.rank());
    world.broadcast(text, root);
    BOOST_TEST((text == text_of(root)));
  }
  const std::vector<std::string> texts = world.all_gather(text_of(world.rank()));
  const std::vector<Range> ranges = world.all_gather(Range{world.rank(), 7});
  for (int rank = 0; rank < world.size(); ++rank) {
    BOOST_TEST((texts.at(rank) == text_of(rank)));
    BOOST_TEST((ranges.at(rank) == Range{rank, 7}));
  }
}

BOOST_AUTO_TEST_CASE(splits_keep_the_order_of_ranks) {
  const Communicator& world = test::world();
  Communicator half = world.alone();
  BOOST_TEST(half.size() == 1);
  half = world.split(world.rank() % 2);
  BOOST_TEST(half.rank() == world.rank() / 2);
  BOOST_TEST(half.duplicate().size() == (world.size() + 1 - world.rank() % 2) / 2);
  BOOST_TEST(world.split_by_node().size() == world.size());
}

BOOST_AUTO_TEST_CASE(messages_match_in_order) {
  const Communicator& world = test::world();
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  std::vector<float> large(300000, static_cast<float>(world.rank()));
  std::vector<float> small(1, -1);
  std::vector<float> large_in(large.size());
  std::vector<float> small_in(1);
  world.exchange(
      std::array{Message{next, view_of(large)}, Message{next, {}}, Message{next, view_of(small)}},
      std::array{Message{previous, view_of(large_in)}, Message{previous, view_of(small_in)}});
  BOOST_TEST(large_in.back() == previous);
  BOOST_TEST(small_in[0] == -1);
}

BOOST_AUTO_TEST_CASE(all_throw_the_error_of_the_lowest_failing_rank) {
  const Communicator& world = test::world();
  const int first = world.size() / 2;
  const auto fail = [&] {
    if (world.rank() == first) throw InputError("bad file {}", first);
    if (world.rank() > first) throw std::logic_error("other");
  };
  const auto is_the_first = [&](const SharedError& error) {
    const std::string origin = first == 0 ? "" : fmt::format("rank {} on {}", first, host_name());
    return error.status() == ExitStatus::bad_input && error.origin() == origin &&
           error.what() == fmt::format("bad file {}", first);
  };
  BOOST_CHECK_EXCEPTION(world.agree(fail), SharedError, is_the_first);
  BOOST_CHECK_EXCEPTION(world.agree([&] { world.agree(fail); }), SharedError, is_the_first);
  BOOST_TEST(*world.agree([&] { return std::make_unique<int>(world.rank()); }) == world.rank());
}

BOOST_AUTO_TEST_CASE(an_error_in_a_part_of_the_job_is_not_called_shared) {
  const Communicator alone = test::world().alone();
  BOOST_CHECK_EXCEPTION(alone.agree([] { throw std::bad_alloc(); }), Error, [](const Error& error) {
    const bool shared = dynamic_cast<const SharedError*>(&error) != nullptr;
    return shared == (test::world().size() == 1) && test::contains(error.what(), "memory");
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid
