#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/data/tokenize.hpp"
#include "anygrid/data/tokenizer.hpp"
#include "anygrid/data/training_data.hpp"
#include "data/examples/example.hpp"
#include "data/text/row_tally.hpp"
#include "token_files.hpp"

namespace anygrid {

struct ShardJob {
  std::vector<TextFile> files;
  Tokenizer tokenizer;
  std::string tokenizer_name;
  std::string text_column;
  std::optional<std::int32_t> eos;
  std::optional<std::int32_t> bos;
  Index input_bytes_per_file = Index{1} << 30;
  TokenizingHooks hooks = {};
  std::optional<ExampleRules> examples = {};  ///< Each row is then one, and its tokens are marked.

  int width() const { return examples ? 4 : token_width(tokenizer.vocabulary_size()); }
};

struct WrittenShards {
  TokenizeTotals totals;
  Index files = 0;
  std::vector<UnusableRows> unusable_rows;
  std::optional<std::string> unfinished = {};  ///< After a stop: the text of all DoneWork.
};

/// Collective. Each rank tokenizes its share of the documents, on its share of the cores and in
/// bounded memory. The .ds files in `folder`, with their indexes and metadata, are the same for any
/// number of ranks and threads, and however often it stops. `done` is an earlier call's
/// `unfinished`.
WrittenShards write_shards(const ShardJob& job, const std::string& folder,
                           const Communicator& world, Console& console,
                           const std::string& done = "");

}  // namespace anygrid
