#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/text/documents.hpp"
#include "data/tokenizer/encoder.hpp"

/// From a row for fine-tuning to marked tokens. Rows mean what they do to TRL's SFTTrainer.
namespace anygrid {

struct ExampleRules {
  Index vocabulary = 0;             ///< 0 if it is unknown.
  std::optional<std::int32_t> eos;  ///< It ends each completion.
};

/// A row that has been checked: a prompt with its completion, or else marked tokens.
struct Example {
  std::string text;
  std::optional<std::size_t> prompt_bytes;
  std::vector<std::int32_t> tokens;
};

/// Of the reader's current row; nothing if that is null or not valid Unicode. Any other fault is an
/// InputError that names the row.
std::optional<Example> read_example(DocumentReader& reader, const ExampleRules& rules);

/// Appends its marked tokens.
void encode_example(const Example& example, Encoder& encoder, const TokenizerTables& tables,
                    const ExampleRules& rules, std::vector<std::int32_t>& out);

}  // namespace anygrid
