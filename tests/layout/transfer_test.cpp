#include "anygrid/layout/transfer.hpp"

#include <boost/test/unit_test.hpp>

#include "anygrid/core/random.hpp"
#include "support/models.hpp"

namespace anygrid {
namespace {

/// What all ranks of a grid would do to save one slot.
struct SimulatedSave {
  std::vector<std::vector<Range>> writes;  ///< Of each parameter, in global elements.
  std::vector<Index> written;              ///< Elements, by rank.
  std::vector<Index> held;                 ///< Original elements, by rank.
  Index most_operations = 0;               ///< Writes and messages on one rank.
  Index largest_buffer = 0;                ///< Elements in one band, or held of one stripe.
  std::uint64_t unmatched = 0;             ///< A hash of all sends, less that of all receives.
};

std::uint64_t message_hash(int holder, int owner, Index parameter, const Segment& segment) {
  const std::uint64_t ends = mix((static_cast<std::uint64_t>(holder) << 32U) + owner);
  return mix(mix(mix(ends + parameter) + segment.flat.begin) + segment.flat.end);
}

void simulate_rank(SimulatedSave& save, const Layout& layout, const std::vector<Transfer>& plan,
                   int rank) {
  Index operations = 0;
  for (const Transfer& transfer : plan) {
    const auto write = [&](Range elements) {
      save.writes[transfer.parameter].push_back(elements);
      save.written[rank] += elements.size();
      ++operations;
    };
    for (const FileRun& run : transfer.runs) {
      if (!run.original) continue;
      write({run.first, run.first + run.flat.size()});
      save.held[rank] += run.flat.size();
    }
    for (const Stripe& stripe : transfer.stripes) {
      const Range band = stripe.band.scaled(layout.table()[transfer.parameter].cols);
      if (!band.empty()) write(band);
      Index held = 0;
      for (const Segment& segment : stripe.held) {
        held += segment.flat.size();
        save.unmatched += message_hash(rank, segment.peer, transfer.parameter, segment);
      }
      for (const Segment& segment : stripe.parts)
        save.unmatched -= message_hash(segment.peer, rank, transfer.parameter, segment);
      save.held[rank] += held;
      save.largest_buffer = std::max({save.largest_buffer, held, band.size()});
      operations += std::ssize(stripe.held) + std::ssize(stripe.parts);
    }
  }
  save.most_operations = std::max(save.most_operations, operations);
}

SimulatedSave simulate_save(const Layout& layout,
                            Index band_elements = TransferPlanner::kBandElements) {
  const GridShape grid = layout.grid();
  SimulatedSave save;
  save.writes.resize(layout.table().size());
  save.written.resize(grid.ranks());
  save.held.resize(grid.ranks());
  for (int pp = 0; pp < grid.pp; ++pp) {
    const TransferPlanner planner(layout, pp, band_elements);
    for (int dp = 0; dp < grid.dp; ++dp) {
      for (int tp = 0; tp < grid.tp; ++tp)
        simulate_rank(save, layout, planner.plan(tp, dp), grid.rank_of({tp, dp, pp}));
    }
  }
  return save;
}

void check_written_once(SimulatedSave& save, const Layout& layout) {
  BOOST_TEST(save.unmatched == 0U);
  for (Index parameter = 0; parameter < layout.table().size(); ++parameter) {
    std::vector<Range>& writes = save.writes[parameter];
    std::sort(writes.begin(), writes.end(), [](Range a, Range b) { return a.begin < b.begin; });
    Index reached = 0;
    for (const Range write : writes) reached = write.begin == reached ? write.end : -1;
    BOOST_TEST_REQUIRE(reached == layout.table()[parameter].size(), layout.table()[parameter].name);
  }
}

/// Checks a job on Llama 405B, and returns the most that one of its ranks has to do.
Index check_405b(GridShape grid) {
  const ModelConfig model = test::llama_405b_model();
  const Layout layout(model, grid, grid.tp);
  BOOST_TEST(layout.table().element_count() == 405'853'388'800);
  SimulatedSave save = simulate_save(layout);
  check_written_once(save, layout);

  // Without stripes, a third of the values would go in runs of 8 to 26 KiB.
  constexpr Index kMiB = (Index{1} << 20) / sizeof(float);
  Index in_short_runs = 0;
  Index runs = 0;
  for (const std::vector<Range>& writes : save.writes) {
    runs += std::ssize(writes);
    for (const Range write : writes) in_short_runs += write.size() < kMiB ? write.size() : 0;
  }
  BOOST_TEST(in_short_runs < layout.table().element_count() / 500);
  BOOST_TEST(layout.table().element_count() / runs > 4 * kMiB);
  BOOST_TEST(save.largest_buffer <= 4 * kMiB);

  // The busiest rank sets the pace. Stages differ in size, so it is compared with the largest.
  const Index busiest = *std::max_element(save.written.begin(), save.written.end());
  const Index fullest = *std::max_element(save.held.begin(), save.held.end());
  BOOST_TEST_MESSAGE(to_string(grid) << ": busiest " << busiest << ", fullest " << fullest << ", "
                                     << runs << " runs, " << save.most_operations << " operations");
  BOOST_TEST(busiest < fullest * 11 / 10);
  BOOST_TEST(busiest < layout.table().element_count() / grid.ranks() * 3 / 2);
  return save.most_operations;
}

BOOST_AUTO_TEST_SUITE(transfer)

BOOST_AUTO_TEST_CASE(random_grids_write_every_element_once) {
  const RandomSequence random(1, "transfer");
  Index drawn = 0;
  const auto up_to = [&](Index most) {
    return 1 + static_cast<Index>(random.bits(drawn++) % most);
  };
  for (int trial = 0; trial < 150; ++trial) {
    ModelConfig model{.hidden = up_to(40),
                      .intermediate = 6 + up_to(60),
                      .layers = up_to(4),
                      .kv_heads = up_to(6),
                      .head_dim = 2 * up_to(4),
                      .vocabulary = 6 + up_to(90)};
    model.heads = model.kv_heads * up_to(3);
    model.tied = up_to(2) == 1;
    model.qkv_bias = model.output_bias = model.mlp_bias = model.qk_norm = up_to(2) == 1;
    const auto slices = static_cast<int>(up_to(model.kv_heads));
    const GridShape grid{static_cast<int>(up_to(slices)), static_cast<int>(up_to(9)),
                         static_cast<int>(up_to(model.layers))};
    BOOST_TEST_CONTEXT("trial " << trial << " on " << to_string(grid)) {
      const Layout layout(model, grid, slices);
      SimulatedSave save = simulate_save(layout, up_to(400));
      check_written_once(save, layout);
    }
  }
}

BOOST_AUTO_TEST_CASE(llama_405b_saves_on_16384_ranks_and_restarts_on_12288) {
  const Index on_16384 = check_405b({.tp = 8, .dp = 128, .pp = 16});
  const Index on_12288 = check_405b({.tp = 8, .dp = 128, .pp = 12});
  const Index on_fewer_replicas = check_405b({.tp = 8, .dp = 96, .pp = 16});
  BOOST_TEST(on_16384 <= on_12288);
  BOOST_TEST(on_16384 <= on_fewer_replicas);
  BOOST_TEST(on_16384 < 1000);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid
