// Fine-tuning: rows become examples, and examples samples.
#include <boost/test/unit_test.hpp>
#include <fmt/ranges.h>

#include <filesystem>

#include "anygrid/data/survey.hpp"
#include "data/examples/marked_tokens.hpp"
#include "data/examples/packing.hpp"
#include "data/sampling/position.hpp"
#include "data/token_files/token_files.hpp"
#include "text_fixtures.hpp"

namespace anygrid::test {
namespace {

/// Rows for samples of 8 + 1 tokens, with the `bytes` tokenizer and the EOS 2.
struct ExampleRows {
  Config with(const std::string& rows, const std::string& name = "rows.jsonl") const {
    Config config = text_config(scratch.write(name, rows));
    config.tokens.sequence_length = 8;
    config.stages[0].dataset.has_examples = true;
    return config;
  }

  Scratch scratch;
  ScopedVariable cache{"ANYGRID_CACHE", scratch / "cache"};
};

/// `count` ids from `first` on, all but the first two of which are labels.
std::string row_of_ids(int first, int count) {
  Tokens mask(count, 1);
  std::fill_n(mask.begin(), std::min(count, 2), 0);
  return fmt::format("{{\"input_ids\": {}, \"assistant_masks\": {}}}\n", counting(first, count),
                     mask);
}

std::string warnings_of(const Reader& reader) {
  return join(reader.data.examples().at(0).warnings, "\n");
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(examples, ExampleRows)

BOOST_AUTO_TEST_CASE(packed_examples_are_whole_and_apart_and_padding_has_no_label) {
  Reader reader(with(row_of_ids(10, 3) + row_of_ids(20, 6) + row_of_ids(30, 5)));
  const std::vector<OwnedSample> samples = reader.step(2);
  BOOST_TEST(samples[0].tokens == Tokens({20, 21, 22, 23, 24, 25, 10, 11}));
  BOOST_TEST(samples[0].labels == Tokens({-1, 22, 23, 24, 25, -1, -1, 12}));
  BOOST_TEST(samples[0].starts == Tokens({0, 0, 0, 0, 0, 0, 6, 6}));
  BOOST_TEST(samples[1].tokens == Tokens({30, 31, 32, 33, 34, 0, 0, 0}));
  BOOST_TEST(samples[1].labels == Tokens({-1, 32, 33, 34, -1, -1, -1, -1}));
  CHECK_SAYS(reader.data.examples().at(0).description,
             "3 examples in 2 samples, which are 44.4% labels and 22.2% padding; 0.0% of");
  BOOST_TEST(warnings_of(reader) == "");
}

BOOST_AUTO_TEST_CASE(without_packing_each_example_is_a_sample_in_file_order) {
  Config config = with(row_of_ids(10, 3) + row_of_ids(20, 4) + row_of_ids(30, 5));
  config.stages[0].dataset.packing = false;
  BOOST_TEST(Reader(config).firsts(4) == Tokens({10, 20, 30, 10}));
  config.stages[0].dataset.max_examples = 2;
  BOOST_TEST(Reader(config).firsts(4) == Tokens({10, 20, 10, 20}));
}

BOOST_AUTO_TEST_CASE(every_form_of_a_row_gives_the_same_example) {
  for (const char* row :
       {R"({"prompt": "ab", "completion": "c", "id": [{}]})",
        R"({"completion": "c\u0002", "prompt": "ab", "input_ids": null})",
        R"({"input_ids": [97, 98, 99, 2], "labels": [97, -100, 99, 2], "messages": []})",
        R"({"input_ids": [97.0, 98, 99, 2], "completion_mask": [false, false, true, true]})",
        (R"({"input_ids": [2, 97, 98, 99, 2, 2], "attention_mask": [0, 1, 1, 1, 1, 0],)"
         R"( "labels": [2, 97, 98, 99, 2, 2], "assistant_masks": [1, 0, 0, 1, 1, 1]})")}) {
    for (const auto& [name, text] : {std::pair{"a.jsonl", std::string(row)},
                                     {"b.json", fmt::format("[\n{}\n]", row)},
                                     {"c.jsonl.gz", gzipped(row)}}) {
      Config config = with(text, name);
      config.loss.document_masking = true;  // It must not end an example at the EOS.
      const OwnedSample sample = Reader(config).step(1)[0];
      BOOST_TEST(sample.tokens == Tokens({97, 98, 99, 2, 0, 0, 0, 0}), row);
      BOOST_TEST(sample.labels == Tokens({-1, 99, 2, -1, -1, -1, -1, -1}), row);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_faulty_row_is_named_with_its_line) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {R"({"messages": [{"role": "user"}]})", "apply_chat_template"},
      {R"({"prompt": [{"role": "user"}], "completion": []})", "apply_chat_template"},
      {R"({"prompt": "a", "answer": "b"})", R"(only "answer", "prompt")"},
      {R"({"input_ids": [1, 2]})", "copy input_ids to labels"},
      {R"({"input_ids": [[1, 2]], "labels": [[1, 2]]})", "not a flat list"},
      {R"({"input_ids": [1, 2.5], "labels": [1, 2]})", "not a flat list"},
      {R"({"input_ids": [1, 2], "labels": [2, -100]})", "do not shift"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "1 number, but input_ids has 2"},
      {R"({"input_ids": [1, 2], "assistant_masks": [0, 2]})", "0 or 1"},
      {R"({"input_ids": [1, 1000], "assistant_masks": [0, 1]})", "vocabulary of 1000"},
      {R"({"input_ids": [1, 2], "labels": [1, 2], "seq_lengths": [2]})", "packed already"}};
  for (const auto& [row, words] : faults) {
    const std::string error = error_opening(with(row_of_ids(1, 5) + row));
    CHECK_SAYS(error, "rows.jsonl, line 2");
    CHECK_SAYS(error, words);
  }
  CHECK_SAYS(error_opening(with("some text", "rows.txt")), "plain text");
  CHECK_SAYS(error_opening(with(row_of_ids(1, 2))), "{% generation %}");
  CHECK_SAYS(error_opening(with("")), "has no rows");
}

BOOST_AUTO_TEST_CASE(cut_and_unlabelled_rows_are_counted_also_from_the_cache_and_in_a_plan) {
  const Config config = with(row_of_ids(10, 12) + row_of_ids(20, 2) +
                             R"({"prompt": "a very long one", "completion": "x"})" + "\n" +
                             R"({"prompt": null, "completion": "x"})" + "\n" + row_of_ids(1, 0));
  Findings planned;
  const DatasetSurvey survey = survey_data(config, planned).at(0);
  BOOST_TEST(survey.samples == 1);
  BOOST_TEST(survey.steps_per_epoch == 0.5);
  for (int job = 0; job < 2; ++job) {
    Reader reader(config);
    BOOST_TEST(reader.step(1)[0].labels.back() == 18);
    CHECK_SAYS(warnings_of(reader), "left out 3 of the 4 rows");
    CHECK_SAYS(warnings_of(reader), "cut 1 of the 4 rows");
    BOOST_TEST(join(planned.warnings, "\n") == warnings_of(reader));
    BOOST_TEST(survey.examples == reader.data.examples()[0].description);
  }
}

BOOST_AUTO_TEST_CASE(a_token_across_the_end_of_the_prompt_is_reported) {
  Config config = with(R"({"prompt": "x t", "completion": "he"})");
  config.tokenizer = scratch.write("tokenizer.json", TokenizerParts().json());
  Reader reader(config);
  BOOST_TEST(reader.step(1)[0].labels == Tokens({-1, 2, -1, -1, -1, -1, -1, -1}));
  CHECK_SAYS(warnings_of(reader), "a token spans the end of the prompt");
}

BOOST_AUTO_TEST_CASE(a_restart_notices_other_labels_and_other_packing) {
  const std::string rows = row_of_ids(10, 5) + row_of_ids(20, 4);
  Reader first(with(rows));
  first.step(2);
  const auto problems = [&](const Config& config) {
    Reader later(config, 2);
    later.data.restore(first.data.position(), 1, later.findings);
    return join(later.findings.problems, "\n");
  };
  Config config = with(rows);
  for (const auto& entry : std::filesystem::directory_iterator(scratch / "cache"))
    std::filesystem::remove(entry.path() / "00000.ds.index");
  BOOST_TEST(problems(config) == "");
  config.stages[0].dataset.packing = false;
  CHECK_SAYS(problems(config), "other tokens than before");
  std::string relabelled = rows;
  relabelled.replace(relabelled.find("[0, 0"), 5, "[0, 1");
  CHECK_SAYS(problems(with(relabelled)), "other tokens than before");
}

BOOST_AUTO_TEST_CASE(short_examples_fill_their_samples_at_any_length) {
  for (const Index capacity : {513, 4097}) {
    ExampleCounts counts;
    Index packed = 0;
    Index first_sample_after = 0;
    Packer packer({capacity}, counts, [&](std::span<const std::int32_t> sample) {
      if (packed == 0) first_sample_after = counts.tokens;
      BOOST_TEST_REQUIRE(std::ssize(sample) <= capacity);
      packed += std::ssize(sample);
    });
    for (Index row = 0; counts.tokens < 600 * capacity; ++row)
      packer.add(Tokens(10 + mix(row) % (capacity / 8), marked::token(1, true)));
    packer.flush();
    BOOST_TEST(packed == counts.tokens);
    BOOST_TEST(packed >= 0.99 * static_cast<double>(counts.samples * capacity));
    BOOST_TEST(first_sample_after <= (Packer::kWindowSamples + 1) * capacity);
  }
}

BOOST_AUTO_TEST_CASE(all_ranks_together_make_the_samples_of_one,
                     *boost::unit_test::label("parallel")) {
  std::string rows;
  for (int row = 0; row < 3000; ++row) rows += row_of_ids(row % 900, 3 + row % 7);
  Config config = with(rows);
  Reader alone(config);
  config.stages[0].dataset.paths = {shared_path(scratch) + "/rows.jsonl"};
  const ScopedVariable other_cache("ANYGRID_CACHE", shared_path(scratch) + "/other");
  TrainingData together(config, world(), alone.console);
  alone.step(2);
  together.begin_step(1, 2, alone.findings);
  BOOST_TEST(together.trace(1).tokens == alone.data.trace(1).tokens);
  const auto fingerprint = [](const TrainingData& data) {
    return DataPosition::from_text(data.position()).members.at(0).fingerprint;
  };
  BOOST_TEST(fingerprint(together) == fingerprint(alone.data));
  world().barrier();
}

BOOST_AUTO_TEST_CASE(a_loss_mask_hides_labels_and_ends_no_document) {
  write_datatrove(scratch, "tokens/a", counting(10, 5), 2, {3, 5});
  scratch.write("tokens/a.ds.loss", std::string("\1\0\1\1\1", 5));
  Config config = config_for(DatasetConfig::Kind::tokens, {scratch / "tokens"});
  BOOST_TEST(Reader(config).step(1)[0].labels == Tokens({-1, 12, 13, 14}));
  config.loss.document_masking = true;
  const OwnedSample sample = Reader(config).step(1)[0];
  BOOST_TEST(sample.labels == Tokens({-1, 12, -1, 14}));
  BOOST_TEST(sample.starts == Tokens({0, 0, 0, 3}));

  Findings findings;
  BOOST_TEST(!list_token_files(scratch / "tokens", {.keeps_guess = true}, findings)[0]
                  .facts.has_loss_mask);
  CHECK_SAYS(findings.warnings.at(0), "until the next stage");
  scratch.write("tokens/a.ds.loss", "\1");
  CHECK_SAYS(error_opening(config), ".loss file says 1");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
