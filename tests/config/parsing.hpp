#pragma once

#include <boost/test/unit_test.hpp>

#include "anygrid/config/load.hpp"
#include "anygrid/core/text.hpp"
#include "support/scratch.hpp"

namespace anygrid::test {

inline const std::string kSmallConfig = R"(model:
  model_config:
    hidden_size: 64
    intermediate_size: 96
    num_hidden_layers: 4
    num_attention_heads: 8
    vocab_size: 300
tokens:
  sequence_length: 16
  train_steps: 1000
  micro_batch_size: 2
data:
  dataset:
    dataset_folder: tokens
)";

inline const std::string kRate = "optimizer.learning_rate_scheduler.";

/// A text, parsed with overrides in which "m." stands for the model's keys.
struct Parse : ParsedConfig, Findings {
  explicit Parse(std::vector<std::string> overrides = {}, const std::string& text = kSmallConfig,
                 const ModelLookup& lookup = {}) {
    for (std::string& one : overrides) {
      if (one.starts_with("m.")) one.replace(0, 1, "model.model_config");
    }
    static_cast<ParsedConfig&>(*this) = parse_config({"run.yaml", text}, overrides, lookup, *this);
  }

  const Config& sound() const {
    BOOST_TEST_REQUIRE(join(problems, "\n") == "");
    return config;
  }
};

inline void check_mentions(const std::vector<std::string>& lines,
                           const std::vector<std::string>& words) {
  const std::string text = join(lines, "\n");
  for (const std::string& word : words) {
    BOOST_TEST(contains(text, word), "\"" << word << "\" is not in: " << text);
  }
}

/// Exactly one problem, which has all these words.
inline void check_problem(const Findings& findings, const std::vector<std::string>& words) {
  BOOST_TEST(findings.problems.size() == 1U, join(findings.problems, "\n") << " for " << words[0]);
  check_mentions(findings.problems, words);
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

}  // namespace anygrid::test
