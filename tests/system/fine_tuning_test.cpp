#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include "support/examples.hpp"

namespace anygrid::test {

BOOST_AUTO_TEST_SUITE(fine_tuning)

BOOST_AUTO_TEST_CASE(packing_changes_no_loss_and_the_grid_no_bit) {
  const TuningJob one({"parallelism.exact=true", "parallelism.exact_max_cp=2"});
  check_says(one.train().out,
             {"40 examples in", "% labels and", "% padding; 0.0% of the examples are cut"});
  TuningJob many({"parallelism.exact=true", "parallelism.exact_max_cp=2"});
  many.train({.tp = 2, .cp = 2}, {"--stop-at=2"});
  many.train({.dp = 2, .pp = 3, .zero = 1});
  BOOST_TEST(same_bits(many.checkpoint(6), one.checkpoint(6)));

  const auto score = [&] { return nlohmann::json::parse(run(many.arguments("eval")).out); };
  const nlohmann::json packed = score();
  many.set("data.dataset.packing=false").set("validation.dataset.packing=false");
  const nlohmann::json alone = score();
  BOOST_TEST(packed["tokens"] == 37 + 2 * 3 + 40);  // The sums' digits, and each EOS.
  BOOST_TEST(packed["tokens"] == alone["tokens"]);
  BOOST_TEST(packed["loss"].get<double>() == alone["loss"].get<double>(),
             boost::test_tools::tolerance(1e-6));
}

BOOST_AUTO_TEST_CASE(samples_marks_the_labels) {
  const TuningJob job({"data.dataset.shuffle=false", "data.dataset.debug_max_samples=2"});
  Words words = job.arguments("samples");
  words.emplace_back("--step=1");
  check_says(run(words).out, {"\n  0+0=[[0", "\n  0+1=[[1", "(5 tokens of padding)"});
  words.emplace_back("--json");
  const std::string lines = run(words).out;
  const auto sample = nlohmann::json::parse(lines.substr(0, lines.find('\n')));
  BOOST_TEST(sample["example_lengths"].dump() == "[6,6]");
  BOOST_TEST(sample["labels"].dump().starts_with("[-100,-100,-100,-100,48,2,-100"));
  BOOST_TEST(sample["labels"].size() == sample["tokens"].size());
}

BOOST_AUTO_TEST_CASE(a_stage_of_examples_leaves_the_stage_of_text_before_it_alone) {
  TuningJob staged({"data=null"});
  staged.set(fmt::format(
      "data_stages=[{{start_training_step: 1, data: {{dataset: {{hf_dataset_or_datasets: {}}}}}}}, "
      "{{start_training_step: 4, data: {{dataset: {}}}}}]",
      staged.text_file(), staged.dataset()));
  staged.train();
  const Job plain;
  plain.train({}, {"--stop-at=3"});
  BOOST_TEST(same_bits(staged.checkpoint(3), plain.checkpoint(3)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
