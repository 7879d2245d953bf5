// Context parallelism, and a new RoPE, window or vocabulary over trained weights.
#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include "anygrid/interop/stored_model.hpp"
#include "support/job.hpp"

namespace anygrid::test {
namespace {

const Words kLongerContext = {"m.rope_theta=5e5", "m.sliding_window_size=11",
                              "m.rope_scaling={rope_type: linear, factor: 2}",
                              "m.max_position_embeddings=4096"};

std::vector<float> embedding_of(const std::string& path) {
  Findings findings;
  const auto model = StoredModel::open(path, findings);
  std::vector<float> values;
  for (Index index = 0; index < model->table().size(); ++index) {
    if (model->table()[index].role != Role::embedding) continue;
    model->stream(index, [&](Index /*first*/, std::span<const float> part) {
      values.insert(values.end(), part.begin(), part.end());
    });
  }
  return values;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(long_context)

BOOST_AUTO_TEST_CASE(an_exact_run_keeps_its_pairs_and_its_bits_whatever_cp_becomes) {
  const Words exact = {"parallelism.exact=true", "parallelism.context_parallel_size=3"};
  const Job one(exact);
  one.train({}, {"--cp=1"});
  Job many(exact);
  check_says(many.train({.tp = 2, .cp = 3}, {"--stop-at=3"}).out,
             {"TP=2 x CP=3 x DP=1", "3 pairs"});
  const auto saved = nlohmann::json::parse(run({"inspect", many.folder(), "--json"}).out);
  BOOST_TEST(saved["grid"].dump() == R"({"cp":3,"dp":1,"ep":1,"pp":1,"tp":2})");

  many.set("parallelism.context_parallel_size=4");
  check_says(many.train({.cp = 4}, {}, 2).err, {"cp = 4", "exact_max_cp = 3"});
  check_says(many.train({}, {"--cp=1", "--set", "parallelism.exact_max_cp=4"}, 2).err,
             {"exact_max_cp is 4", "trained with 3"});
  check_says(many.train({.dp = 2, .zero = 1, .cp = 2}).out, {"saved on TP=2 x CP=3 x DP=1"});
  BOOST_TEST(many.curve() == one.curve());
  BOOST_TEST(same_bits(many.checkpoint(6), one.checkpoint(6)));
}

BOOST_AUTO_TEST_CASE(a_branch_takes_a_longer_context_with_the_optimizer) {
  Job first({"parallelism.exact=true", "tokens.train_steps=3"});
  first.train();
  Job branch(kLongerContext);
  const std::string stage = "{dataset: {hf_dataset_or_datasets: " + first.text_file() + "}}";
  branch.set("checkpoints.resume_checkpoint_path=" + first.folder())
      .set("parallelism={exact: true, context_parallel_size: 2}")
      .set(
          "tokens={sequence_length: 40, train_steps: 6, micro_batch_size: 1, global_batch_size: 2}")
      .set("data=null")
      .set("data_stages=[{start_training_step: 1, data: " + stage +
           "}, {start_training_step: 4, data: " + stage + "}]");
  check_says(branch.train({.cp = 2}, {"--stop-at=5"}).err,
             {"rope_theta was 10000", "sliding_window_size was null", "rope_scaling was null"});
  BOOST_TEST(!contains(branch.train({}, {"--cp=1"}).err, "rope_theta"));
  const auto saved = nlohmann::json::parse(run({"inspect", branch.folder(), "--json"}).out);
  BOOST_TEST(saved["adam_step"] == 6);
  BOOST_TEST(saved["exact_max_cp"] == 2);

  const std::string exported = branch.scratch() / "exported";
  run({"export", branch.folder(), exported});
  const auto config = nlohmann::json::parse(read_file(exported + "/config.json"));
  BOOST_TEST(config["rope_theta"] == 5e5);
  BOOST_TEST(config["rope_scaling"]["factor"] == 2);
  BOOST_TEST(config["sliding_window"] == 11);
  BOOST_TEST(config["max_position_embeddings"] == 4096);

  first.set("m.rope_theta=5e5").set("tokens.train_steps=6");
  check_says(first.train({}, {}, 2).err, {"rope_theta was", "go on from this checkpoint in a new"});
  Words eval =
      first.set("validation.dataset.hf_dataset_or_datasets=" + first.text_file()).arguments("eval");
  check_says(run(eval, 2).err, {"holds another model"});
}

BOOST_AUTO_TEST_CASE(new_tokens_start_as_the_mean_of_the_others_from_any_source) {
  const Job first({"tokens.train_steps=2", "m.tie_word_embeddings=false"});
  first.train();
  const std::string exported = first.scratch() / "exported";
  run({"export", first.folder(), exported});
  const auto grown = [](Job& job, const std::string& source) -> Job& {
    job.set("model.model_config={vocab_size: 300, rope_theta: 2e5}").set("tokens.train_steps=2");
    return job.set(source).set("checkpoints.save_initial_state=true");
  };
  Job from_folder;
  Job from_file;
  check_says(
      grown(from_folder, "model.init_method.path=" + exported).train({}, {"--stop-at=1"}).err,
      {"vocab_size was 261, and is 300", "mean of the others"});
  BOOST_TEST(!contains(from_folder.train().err, "rope_theta"));
  grown(from_file, "model.init_method.path=" + first.folder()).train({.tp = 2, .dp = 3, .zero = 3});
  BOOST_TEST(same_bits(from_folder.checkpoint(0), from_file.checkpoint(0)));

  const std::vector<float> before = embedding_of(first.folder());
  const std::vector<float> after = embedding_of(from_file.checkpoint(0));
  BOOST_TEST_REQUIRE(after.size() == 300 * 32);
  BOOST_TEST(std::equal(before.begin(), before.end(), after.begin()));
  double sum = 0;
  for (std::size_t row = 0; row < 261; ++row) sum += before[row * 32 + 5];
  BOOST_TEST(after[299 * 32 + 5] == static_cast<float>(sum / 261));

  Job resumed({"m.tie_word_embeddings=false", "m.vocab_size=300", "tokens.train_steps=3",
               "checkpoints.resume_checkpoint_path=" + first.folder()});
  check_says(resumed.train({}, {}, 2).err, {"vocab_size is 300", "load_optimizer to false"});
  resumed.set("checkpoints.load_optimizer=false").train();
  check_says(Job({"model.model_config={vocab_size: 260}", "model.init_method.path=" + exported})
                 .train({}, {}, 2)
                 .err,
             {"vocab_size", "has 261 there"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
