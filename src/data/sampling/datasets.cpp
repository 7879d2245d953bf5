#include "datasets.hpp"

#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "anygrid/core/text.hpp"
#include "data/tokenizer/tokenizer_tables.hpp"
#include "tokenizer_match.hpp"

namespace anygrid {
namespace {

using Kind = DatasetConfig::Kind;

std::vector<TextFile> list_text(const std::string& path, const DatasetSpec& dataset,
                                Findings& findings) {
  const TextColumn column = dataset.has_examples ? TextColumn() : dataset.text_column;
  std::vector<TextFile> files =
      list_text_files(path, findings, {column, dataset.splits.as_released});
  return select_splits(std::move(files), path, dataset.splits, findings);
}

}  // namespace

std::string DatasetSpec::name() const {
  return kind == Kind::random ? "random tokens" : join(paths, " + ");
}

const std::string& written_name(const DatasetConfig& config, std::size_t path) {
  return config.names.size() == config.paths.size() ? config.names[path] : config.paths[path];
}

std::vector<BlendMember> blend_of(const DatasetConfig& config, bool as_released) {
  if (config.kind == Kind::random) return {{}};
  if (config.kind == Kind::text) {
    BlendMember text{{.kind = Kind::text,
                      .paths = config.paths,
                      .fractions = config.fractions,
                      .text_column = config.text_column,
                      .splits = {.names = config.splits, .as_released = as_released},
                      .tokenizer = config.tokenizer,
                      .has_examples = config.has_examples,
                      .packing = config.packing,
                      .max_examples = config.max_examples}};
    for (std::size_t i = 0; i < config.paths.size(); ++i)
      text.names.push_back(written_name(config, i));
    return {text};
  }
  std::vector<double> weights = config.weights;
  weights.resize(config.paths.size(), 1);
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<BlendMember> members;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0) continue;
    DatasetSpec dataset{.kind = Kind::tokens,
                        .paths = {config.paths[i]},
                        .token_bytes = config.token_bytes,
                        .splits = {.as_released = as_released},
                        .tokenizer = config.tokenizer};
    if (!config.max_tokens.empty()) dataset.max_tokens = config.max_tokens[i];
    members.push_back({std::move(dataset), weights[i] / sum, {written_name(config, i)}});
  }
  return members;
}

std::vector<BlendMember> validation_members(const Config& config) {
  if (!config.validation || config.validation->kind == Kind::random) return {};
  std::vector<BlendMember> members = blend_of(*config.validation);
  for (BlendMember& member : members) member.dataset.splits.for_validation = true;
  return members;
}

void keep_leading_tokens(std::vector<TokenFile>& files, Index tokens) {
  for (TokenFile& file : files) {
    file.facts.tokens = std::min(file.facts.tokens, tokens);
    tokens -= file.facts.tokens;
  }
}

void warn_of_blank_indexes(const std::vector<TokenFile>& files, Findings& findings) {
  for (const TokenFile& file : files) {
    if (!file.facts.has_blank_index || file.facts.tokens == 0) continue;
    findings.warnings.push_back(fmt::format(
        "{} {}, so it is probably damaged, and masking misses the ends that it has lost. Copy or "
        "write it again.",
        file.index_path(),
        file.facts.documents == 0 ? "lists no document" : "begins with zeros for 64 documents"));
  }
}

std::optional<DatasetFiles> list_dataset(const DatasetSpec& dataset, const Config& config,
                                         Findings& findings) {
  DatasetFiles files;
  bool is_sound = true;
  for (const std::string& path : dataset.paths) {
    is_sound &= findings.attempt([&] {
      if (dataset.kind == Kind::text)
        return files.texts.push_back(list_text(path, dataset, findings));
      files.tokens = list_token_files(
          path, {dataset.token_bytes, config.model.vocabulary, dataset.splits.as_released},
          findings);
      if (dataset.max_tokens) keep_leading_tokens(files.tokens, *dataset.max_tokens);
      if (config.loss.document_masking) warn_of_blank_indexes(files.tokens, findings);
      if (config.tokens.sequence_length > 0) make_corpus(dataset, files.tokens, config);
    });
  }
  if (!is_sound) return {};
  return files;
}

Tokenizer load_text_tokenizer(const Config& config, const NamedFiles& copy) {
  Tokenizer tokenizer = Tokenizer::load(config.tokenizer, copy);
  // Bytes and added tokens may never occur, so they are checked when they are read.
  const TokenizerTables& tables = tokenizer.tables();
  const Index vocabulary = config.model.vocabulary;
  if (!tables.is_bytes && vocabulary > 0 && std::ssize(tables.word_ids) > vocabulary) {
    throw InputError(
        "the tokenizer {} has a vocabulary of {} tokens, but vocab_size is {}. Raise vocab_size, "
        "or use the model's own tokenizer.",
        config.tokenizer, tokenizer.vocabulary_size(), vocabulary);
  }
  return tokenizer;
}

ExampleRules example_rules(std::optional<std::int32_t> eos, const Config& config,
                           Findings& findings) {
  ExampleRules rules{config.model.vocabulary, eos};
  const std::vector<Index>& of_model = config.model.eos_tokens;
  if (rules.eos || of_model.empty() || !Range{0, rules.vocabulary}.contains(of_model[0]))
    return rules;
  rules.eos = static_cast<std::int32_t>(of_model[0]);
  findings.notes.push_back(fmt::format(
      "the tokenizer names no EOS, so any completion ends with eos_token_id {}", of_model[0]));
  return rules;
}

PackingRules packing_rules(const DatasetSpec& dataset, const Config& config) {
  return {config.tokens.sequence_length + 1, dataset.packing};
}

std::optional<TokenizerFacts> facts_of_tokenizer(const Config& config, const NamedFiles& copy,
                                                 const std::optional<Tokenizer>& loaded) {
  return loaded ? describe_tokenizer(*loaded) : find_tokenizer_facts(config.tokenizer, copy);
}

std::int32_t masking_eos(const DatasetSpec& dataset, const std::optional<TokenizerFacts>& facts,
                         const Config& config, Findings& findings) {
  if (!config.loss.document_masking || !facts || !facts->eos) return kNoToken;
  if (!dataset.splits.as_released || facts->is_byte_level) return *facts->eos;
  findings.warnings.push_back(
      fmt::format("an earlier release began this stage without knowing the tokenizer's EOS, {}, so "
                  "masking ends the documents of {} at it only from the next stage on",
                  *facts->eos, dataset.name()));
  return kNoToken;
}

std::vector<Index> end_tokens_of(const std::string& name, const std::vector<TokenFile>& files,
                                 std::int32_t eos, const Config& config, Findings& findings) {
  if (!config.loss.document_masking) return {};
  if (eos != kNoToken) return {eos};
  const auto knows_its_documents = [](const TokenFile& file) {
    return file.facts.documents > 0 || file.facts.tokens == 0 ||
           file.facts.format == TokenFile::Format::text;
  };
  if (std::ranges::all_of(files, knows_its_documents)) return {};
  findings.notes.push_back(fmt::format("{} has no index, so its documents end at eos_token_id {}",
                                       name, config.model.eos_tokens));
  return config.model.eos_tokens;
}

Corpus make_corpus(const DatasetSpec& dataset, std::vector<TokenFile> files, const Config& config,
                   std::vector<Index> end_tokens, Index max_mapped_files) {
  const SampleRules rules{.length = config.tokens.sequence_length,
                          .vocabulary = config.model.vocabulary,
                          .masking = config.loss.document_masking && !dataset.has_examples,
                          .joined = dataset.kind == Kind::text && !dataset.has_examples,
                          .end_tokens = std::move(end_tokens),
                          .has_examples = dataset.has_examples};
  Corpus corpus(std::move(files), rules, max_mapped_files);
  if (corpus.samples() == 0) {
    throw InputError(
        "the data {} is too short: it has {}, and one sample takes sequence_length + 1 = {}{}. Use "
        "more data, or a smaller sequence_length.",
        dataset.name(), plural(corpus.tokens(), "token"), rules.length + 1,
        rules.joined ? "" : " from one file");
  }
  return corpus;
}

std::vector<ExampleSummary> example_summaries(const std::vector<OpenDataset>& datasets) {
  std::vector<ExampleSummary> summaries;
  for (const OpenDataset& dataset : datasets) {
    if (dataset.examples) summaries.push_back(*dataset.examples);
  }
  return summaries;
}

void drop_repeats(Findings& findings) {
  for (auto* lines : {&findings.problems, &findings.warnings, &findings.notes}) {
    std::set<std::string> seen;
    std::erase_if(*lines, [&](const std::string& line) { return !seen.insert(line).second; });
  }
}

}  // namespace anygrid
