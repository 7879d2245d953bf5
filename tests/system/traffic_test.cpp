// plan's traffic against the bytes that Open MPI itself counts.
#include <boost/test/unit_test.hpp>
#include <fmt/format.h>
#include <mpi.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "support/job.hpp"

#ifdef OPEN_MPI

namespace anygrid::test {
namespace {

/// What rank 0 sends to each rank in a job of so many steps.
std::map<int, double> monitored_bytes(const Job& job, Shape shape, int steps) {
  const std::string counts = job.scratch() / "sent";
  Words command = {"env", "OMPI_MCA_pml=ob1,monitoring", "OMPI_MCA_pml_monitoring_enable=1",
                   "OMPI_MCA_pml_monitoring_enable_output=3",
                   "OMPI_MCA_pml_monitoring_filename=" + counts};
  for (const std::string& word : job.command(shape, {fmt::format("--stop-at={}", steps)}))
    command.push_back(word);
  const Outcome outcome = Process(command).wait();
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.err);
  std::map<int, double> sent;
  std::istringstream lines(read_file(counts + ".0.prof"));
  for (std::string line; std::getline(lines, line);) {
    std::string kind;
    int from = 0;
    int to = 0;
    double bytes = 0;
    if (std::istringstream(line) >> kind >> from >> to >> bytes && kind == "E") sent[to] += bytes;
  }
  return sent;
}

void expect_planned_traffic(Shape shape, Words settings) {
  settings.insert(settings.end(), {"tokens.global_batch_size=16", "m.hidden_size=128",
                                   "tokens.sequence_length=64", "checkpoints.io=direct"});
  const Job job(settings);
  Words plan = job.arguments("plan");
  plan.insert(plan.end(), {"--json", "--device=cpu", fmt::format("--ranks={}", shape.tp * shape.dp),
                           fmt::format("--tp={}", shape.tp), fmt::format("--zero={}", shape.zero),
                           fmt::format("--ep={}", shape.ep)});
  const nlohmann::json planned = nlohmann::json::parse(run(plan).out)["bytes_sent_per_step"];

  // Starting and saving cancel out.
  std::map<int, double> one = monitored_bytes(Job(settings), shape, 1);
  std::map<std::string, double> step;
  for (const auto& [rank, bytes] : monitored_bytes(Job(settings), shape, 2))
    step[rank == 0 ? "self" : rank < shape.tp ? "tp" : "dp"] += bytes - one[rank];
  BOOST_TEST(step["self"] == 0);
  for (const char* axis : {"tp", "dp"}) {
    // The sums of the loss and the norm go through all ranks, and are not planned.
    double expected = planned[axis];
    if (axis == std::string("dp")) expected += planned["ep"].get<double>();
    BOOST_TEST(std::abs(step[axis] - expected) <= 0.01 * expected + 16'384,
               axis << ": " << step[axis] << " sent, " << expected << " planned");
  }
}

const std::string kExact = "parallelism.exact=true";
const std::string kSequenceParallel = "parallelism.tp_mode=REDUCE_SCATTER";

BOOST_AUTO_TEST_SUITE(traffic)

BOOST_AUTO_TEST_CASE(in_the_normal_mode) {
  expect_planned_traffic({.tp = 2, .dp = 2, .zero = 1},
                         {kSequenceParallel, "parallelism.recompute_granularity=selective"});
}

BOOST_AUTO_TEST_CASE(in_exact_mode_on_the_grid_that_it_was_sized_for) {
  expect_planned_traffic({.tp = 2, .dp = 2},
                         {kExact, kSequenceParallel, "parallelism.exact_max_tp=2",
                          "parallelism.exact_accumulation=4"});
}

BOOST_AUTO_TEST_CASE(in_exact_mode_with_uneven_slices_and_split_groups) {
  expect_planned_traffic({.tp = 3, .dp = 2, .zero = 3}, {kExact, "parallelism.exact_accumulation=3",
                                                         "parallelism.recompute_layer=true"});
}

// Every token chooses every expert, so the routing is as even as the plan assumes.
BOOST_AUTO_TEST_CASE(with_expert_parallelism) {
  expect_planned_traffic({.dp = 4, .zero = 3, .ep = 2},
                         {kExact, "m.num_experts=4", "m.num_experts_per_tok=4"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test

#endif
