#include "support/profile.hpp"

#include <unistd.h>

#include <chrono>

#include "anygrid/backend/devices.hpp"
#include "support/world.hpp"
#include "train/profile/table.hpp"
#include "train/profile/timed.hpp"
#include "train/profile/trace.hpp"

namespace anygrid::profile {

BOOST_AUTO_TEST_SUITE(profiling)

BOOST_AUTO_TEST_CASE(attention_counts_the_pairs_that_its_masks_leave) {
  const std::vector<std::int32_t> starts = {0, 0, 0, 3, 3, 3, 0, 1, 1, 1, 1, 1};
  Attention attention{.qkv = {.rows = 12}, .length = 6};
  BOOST_TEST(visible_pairs(attention, Device::cpu) == 2 * 21);
  attention.window = 4;
  BOOST_TEST(visible_pairs(attention, Device::cpu) == 2 * (1 + 2 + 3 + 4 + 4 + 4));
  attention.document_starts = view_of(starts);
  const Index within_documents = 6 + 6 + 1 + (1 + 2 + 3 + 4 + 4);
  BOOST_TEST(visible_pairs(attention, Device::cpu) == within_documents);
  BOOST_TEST(visible_pairs(attention, Device::cuda) == 36);
  attention.host_document_starts = starts;
  BOOST_TEST(visible_pairs(attention, Device::cuda) == within_documents);
}

BOOST_AUTO_TEST_CASE(a_long_step_is_counted_whole_and_kept_in_part) {
  auto cpu = make_cpu_backend(1);
  const auto recorder = std::make_shared<Recorder>(*cpu, Allowance{.steps = 1, .others = 10});
  const Backend& inner = *cpu;
  const auto backend = timed(std::move(cpu), recorder);
  BOOST_TEST(backend->fingerprint() == inner.fingerprint());
  BOOST_TEST(backend->product_rows_are_independent() == inner.product_rows_are_independent());
  BOOST_TEST(recorder_of(inner) == nullptr);
  const std::vector<float> values(6 + 12 + 8);
  const Tensor all = view_of(values);
  const auto multiply = [&] {
    backend->matmul(all.matrix(2, 3), all.matrix(2, 4, 6), transposed(all.matrix(3, 4, 14)),
                    Write::add);
  };
  multiply();
  BOOST_TEST(recorder->totals().empty());

  constexpr Index kCalls = Timeline::kMarks;
  recorder->begin_step(7);
  {
    const Span span = host_reduction(*backend, "around");
    for (Index call = 0; call < kCalls; ++call) multiply();
  }
  recorder->end_step();
  const Total products = recorder->totals().at({Kind::operation, "matmul", "2x3x4 NT +"});
  BOOST_TEST(products.calls == kCalls);
  BOOST_TEST(products.flops == kCalls * 2 * 2 * 3 * 4);
  BOOST_TEST(products.bytes == kCalls * 4 * (2 * 6 + 8 + 12));
  BOOST_TEST(recorder->intervals().size() == 11U);
  BOOST_TEST(recorder->intervals_left_out() == kCalls - 9);
  Total sum;
  for (const auto& [label, total] : recorder->totals()) sum += total;
  const Interval step = recorder->intervals().front();
  BOOST_TEST(step.title() == "step 7");
  BOOST_TEST(sum.seconds == step.end - step.begin, boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(the_trace_is_bounded_on_any_grid) {
  for (const GridShape grid : {GridShape{}, {2, 2, 2}, {8, 128, 16}, {1, 4096, 1}}) {
    Index spans = 0;
    for (int rank = 0; rank < grid.ranks(); ++rank) {
      const GridPoint point = grid.point_of(rank);
      const Allowance allowance = allowance_at(grid, point);
      spans += allowance.steps + allowance.passes + allowance.others;
      if (allowance.steps < 5 || (point.dp == 0 && allowance.others < 5000))
        BOOST_ERROR("too little for rank " << rank << " of " << to_string(grid));
    }
    BOOST_TEST(spans < 1'600'000);
  }
}

BOOST_AUTO_TEST_CASE(the_trace_has_all_context_parallel_ranks_of_a_replica_or_none) {
  const GridShape grid{8, 32, 4};
  for (int dp = 0; dp < grid.dp; ++dp)
    BOOST_TEST((allowance_at(grid, {.dp = dp}, 4).others > 0) == (dp < 4));
}

BOOST_AUTO_TEST_CASE(the_table_averages_all_ranks_and_names_a_straggler,
                     *boost::unit_test::label("parallel")) {
  const Communicator& world = test::world();
  if (world.size() != 6) return;
  const auto backend = make_cpu_backend(1);
  const Grid grid(world, {1, 3, 2}, *backend, false);
  const bool is_slow = world.rank() == 4;
  Totals own = {{{Kind::operation, "matmul", "big"}, {4, is_slow ? 8.0 : 2.0, 3e9, 6e9}},
                {{Kind::dp, "DP all_reduce wait", "1 B"}, {2, is_slow ? 0.0 : 6.0}},
                {{Kind::operation, "copy", std::to_string(world.rank())}, {6, 1e-9}},
                {{Kind::step, "step"}, {2, 0.5}},
                {{Kind::pass, "forward"}, {2, 0.5}}};
  if (grid.point().pp == 1) own[{Kind::operation, "adamw"}] = {2, 2, 0, 4e9};

  const std::string table =
      join(format_table(sum_over_ranks(own, grid), {3, 5}, grid.shape(), {4e9, 8e9}), "\n");
  const auto row = [&](const std::string& name) {
    return join(test::table_row(table, {name}), "|");
  };
  BOOST_TEST(table.starts_with("profile of steps 3-4: 5000.000 ms a step"));
  BOOST_TEST(row("matmul") == "matmul|big|2|1500.000|30.0%|1.0|2.0|25.0%");
  BOOST_TEST(row("adamw") == "adamw|0.5|500.000|10.0%|2.0|25.0%");
  BOOST_TEST(row("copy") == "copy|6 others|3|0.000|0.0%|0.0%");
  BOOST_TEST(row("outside any operation") == "outside any operation|500.000|10.0%");
  BOOST_TEST(
      row("1") ==
      "1|3000.000|500.000|0.000|0.000|0.000|2000.000|0.000|0.000|rank 4 (tp 0, dp 1, pp 1) on " +
          host_name() + ", 1.57 x the mean");
}

BOOST_AUTO_TEST_CASE(clocks_that_began_apart_are_aligned, *boost::unit_test::label("parallel")) {
  const Communicator& world = test::world();
  usleep(100'000 * world.rank());
  const Stopwatch late;
  // The ranks share a machine, so its uptime tells what rank 0's clock shows.
  const auto uptime = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  };
  double origin = uptime() - late.seconds();
  world.broadcast(std::span(&origin, 1));
  const Moment moment = compare_clocks(late, world);
  BOOST_TEST(std::abs(late.seconds() - moment.own + moment.shared - (uptime() - origin)) < 0.05);
  BOOST_TEST((ClockMap{{1, 10}, {3, 14}})(2) == 12);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::profile
