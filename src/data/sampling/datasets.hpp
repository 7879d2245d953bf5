#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "anygrid/config/config.hpp"
#include "anygrid/core/console.hpp"
#include "anygrid/data/training_data.hpp"
#include "corpus.hpp"
#include "data/examples/example.hpp"
#include "data/examples/packing.hpp"
#include "data/text/text_files.hpp"
#include "data/tokenizer/identity.hpp"
#include "splits.hpp"

/// From the config's description of data to files, and on to samples.
namespace anygrid {

class Communicator;

/// One member of a blend: a folder of token files, all of a stage's text, or random tokens.
struct DatasetSpec {
  DatasetConfig::Kind kind = DatasetConfig::Kind::random;
  std::vector<std::string> paths;
  std::vector<double> fractions;
  std::optional<Index> max_tokens;
  std::optional<int> token_bytes;
  std::string text_column;
  SplitChoice splits;
  std::string tokenizer;  ///< Its key `tokenizer_name`.
  bool has_examples = false;
  bool packing = true;
  std::optional<Index> max_examples;
  bool operator==(const DatasetSpec&) const = default;

  std::string name() const;
  /// The leading share that is kept of one of its paths.
  double fraction(std::size_t path) const {
    return fractions.empty() ? 1 : std::min(fractions[path], 1.0);
  }
};

struct BlendMember {
  DatasetSpec dataset;
  double weight = 1;               ///< Those of a blend sum to 1.
  std::vector<std::string> names;  ///< Its paths as the config writes them.
};

/// One of a dataset's paths as the config writes it.
const std::string& written_name(const DatasetConfig& config, std::size_t path);

/// Leaves out datasets of weight 0. With `as_released`, files are listed as a release did.
std::vector<BlendMember> blend_of(const DatasetConfig& config, bool as_released = false);

/// The same for the validation data, if there is any.
std::vector<BlendMember> validation_members(const Config& config);

struct DatasetFiles {
  std::vector<TokenFile> tokens;
  std::vector<std::vector<TextFile>> texts;  ///< For each path.
};

void keep_leading_tokens(std::vector<TokenFile>& files, Index tokens);
void warn_of_blank_indexes(const std::vector<TokenFile>& files, Findings& findings);

/// Finds and checks the files; nothing if it has added a problem to `findings`.
std::optional<DatasetFiles> list_dataset(const DatasetSpec& dataset, const Config& config,
                                         Findings& findings);

/// The tokenizer for text, checked against the model.
Tokenizer load_text_tokenizer(const Config& config, const NamedFiles& copy);

/// `eos` is the tokenizer's. Notes if the model's has to stand in.
ExampleRules example_rules(std::optional<std::int32_t> eos, const Config& config,
                           Findings& findings);

PackingRules packing_rules(const DatasetSpec& dataset, const Config& config);

/// The facts of the config's tokenizer, from `loaded` if text has needed it.
std::optional<TokenizerFacts> facts_of_tokenizer(const Config& config, const NamedFiles& copy,
                                                 const std::optional<Tokenizer>& loaded);

/// The tokenizer's EOS as masking uses it for this dataset, or kNoToken.
std::int32_t masking_eos(const DatasetSpec& dataset, const std::optional<TokenizerFacts>& facts,
                         const Config& config, Findings& findings);

/// The tokens that end a document of the dataset `name` under masking, beside its indexes.
std::vector<Index> end_tokens_of(const std::string& name, const std::vector<TokenFile>& files,
                                 std::int32_t eos, const Config& config, Findings& findings);

/// Throws InputError if the files give no sample.
Corpus make_corpus(const DatasetSpec& dataset, std::vector<TokenFile> files, const Config& config,
                   std::vector<Index> end_tokens = {}, Index max_mapped_files = 1);

struct OpenDataset {
  std::string name;
  std::shared_ptr<const Corpus> corpus;  ///< Null for random tokens.
  std::uint64_t fingerprint = 0;
  std::optional<std::uint64_t> document_ends;  ///< Their hash, under masking.
  std::vector<std::shared_ptr<const Corpus>>
      parts;  ///< Of validation text: each path's own, if each has a sample.
  std::optional<ExampleSummary> examples;
};

std::vector<ExampleSummary> example_summaries(const std::vector<OpenDataset>& datasets);

/// Collective. Reports the problems of all datasets together, before it tokenizes any. Training
/// data is cross-checked too.
std::vector<OpenDataset> open_datasets(const std::vector<DatasetSpec>& datasets,
                                       const Config& config, const NamedFiles& tokenizer_copy,
                                       const Communicator& world, Console& console,
                                       const TokenizingHooks& hooks);

/// Drops repeated lines, which datasets that appear in several stages cause.
void drop_repeats(Findings& findings);

}  // namespace anygrid
