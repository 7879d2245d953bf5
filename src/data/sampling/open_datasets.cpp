// Opens a job's datasets on all its ranks together.
#include "cross_check.hpp"
#include "data/examples/sample_cache.hpp"
#include "data/files/share.hpp"
#include "data/token_files/index_check.hpp"
#include "data/token_files/text_cache.hpp"
#include "data/tokenizer/tokenizer_tables.hpp"
#include "datasets.hpp"

namespace anygrid {
namespace {

using Kind = DatasetConfig::Kind;

/// Each takes up to three of the 65,530 mappings that Linux allows a process.
constexpr Index kMaxMappedFiles = 8192;

Index documents_in(const TokenFile& file) {
  if (file.facts.format != TokenFile::Format::text) return file.facts.documents;
  return std::min<Index>(file.facts.tokens, 1);
}

void keep_leading_documents(std::vector<TokenFile>& files, Index wanted) {
  for (TokenFile& file : files) {
    if (wanted == 0) {
      file.facts.tokens = 0;
    } else if (wanted < documents_in(file)) {
      file.facts.tokens = std::clamp<Index>(
          File(file.index_path()).number_at<Index>(8 * (wanted - 1)), 0, file.facts.tokens);
    }
    wanted -= std::min(wanted, documents_in(file));
  }
}

/// Keeps a share of the documents, as nanotron does, or of the tokens if there is only one.
void keep_leading_share(std::vector<TokenFile>& files, double share) {
  Index documents = 0;
  Index tokens = 0;
  for (const TokenFile& file : files) {
    documents += documents_in(file);
    tokens += file.facts.tokens;
  }
  if (documents <= 1) return keep_leading_tokens(files, static_cast<Index>(share * tokens));
  keep_leading_documents(files, static_cast<Index>(share * documents));
}

/// What opening the datasets of one job shares.
class DatasetOpener {
 public:
  DatasetOpener(const Config& config, const NamedFiles& tokenizer_copy, const Communicator& world,
                Console& console, const TokenizingHooks& hooks, Index datasets)
      : config_(config),
        tokenizer_copy_(tokenizer_copy),
        world_(world),
        console_(console),
        hooks_(hooks),
        datasets_(datasets) {}

  /// The first rank finds the files, and every problem that needs no pass over the data.
  std::vector<DatasetFiles> list(const std::vector<DatasetSpec>& datasets) {
    const bool has_text = std::ranges::count(datasets, Kind::text, &DatasetSpec::kind) > 0;
    std::vector<DatasetFiles> listings(datasets.size());
    on_first_rank(world_, [&] {
      Findings findings;
      for (std::size_t i = 0; i < datasets.size(); ++i) {
        listings[i] = list_dataset(datasets[i], config_, findings).value_or(DatasetFiles{});
      }
      if (has_text)
        findings.attempt([&] { tokenizer_ = load_text_tokenizer(config_, tokenizer_copy_); });
      facts_ = facts_of_tokenizer(config_, tokenizer_copy_, tokenizer_);
      std::vector<ListedDataset> training;
      for (std::size_t i = 0; i < datasets.size(); ++i) {
        if (!datasets[i].splits.for_validation) training.push_back({&datasets[i], &listings[i]});
      }
      if (!training.empty()) cross_check(training, config_, facts_, findings);
      drop_repeats(findings);
      findings.throw_problems();
      console_.report(findings);
    });
    world_.broadcast(std::span(&facts_, 1));
    if (has_text) share_tokenizer();
    return listings;
  }

  OpenDataset open(const DatasetSpec& dataset, DatasetFiles listing) {
    OpenDataset result{dataset.name()};
    if (dataset.kind == Kind::random) return result;
    std::vector<TokenFile> files = std::move(listing.tokens);
    if (dataset.kind == Kind::text) {
      std::vector<std::vector<TokenFile>> parts = tokenize_text(dataset, std::move(listing.texts));
      if (dataset.has_examples) result.examples = pack(dataset, parts);
      for (const std::vector<TokenFile>& part : parts)
        files.insert(files.end(), part.begin(), part.end());
      if (dataset.splits.for_validation && parts.size() > 1)
        result.parts = open_parts(dataset, parts);
    } else {
      share_files(files, world_);
    }
    const bool masks = config_.loss.document_masking && !dataset.has_examples;
    const std::uint64_t share = world_.agree([&] {
      Findings findings;
      if (dataset.kind == Kind::text && masks) warn_of_blank_indexes(files, findings);
      const std::int32_t eos = masking_eos(dataset, facts_, config_, findings);
      std::vector<Index> ends = end_tokens_of(result.name, files, eos, config_, findings);
      console_.report(findings);
      result.corpus = std::make_shared<const Corpus>(make_corpus(
          dataset, std::move(files), config_, ends, ceil_div(kMaxMappedFiles, datasets_)));
      result.corpus->map_some();
      return result.corpus->fingerprint_share(world_.rank(), world_.size());
    });
    result.fingerprint = world_.reduced(share, Reduce::sum);
    if (masks) {
      result.document_ends = check_indexes(dataset, [&] {
        return result.corpus->document_ends_share(world_.rank(), world_.size());
      });
    }
    return result;
  }

 private:
  /// Only the first rank has the checkpoint's copy, and so the files that name its EOS.
  void share_tokenizer() {
    const std::string name = "tokenizer.json";
    NamedFiles copy{{name, tokenizer_copy_.contains(name) ? tokenizer_copy_.at(name) : ""}};
    world_.broadcast(copy[name]);
    if (copy[name].empty()) copy.clear();
    world_.agree([&] {
      if (!tokenizer_) tokenizer_ = Tokenizer::load(config_.tokenizer, copy);
    });
  }

  /// The sum over all ranks of `check`, which reads this rank's share of a dataset's indexes.
  template <typename Check>
  std::uint64_t check_indexes(const DatasetSpec& dataset, const Check& check) const {
    const std::uint64_t share = world_.agree([&] {
      try {
        return check();
      } catch (const InputError& error) {
        if (dataset.kind != Kind::text) throw;
        throw InputError("{} Removing its folder is enough, since the next job tokenizes {} anew.",
                         error.what(), dataset.name());
      }
    });
    return world_.reduced(share, Reduce::sum);
  }

  /// None if a path is too short for a sample of its own.
  std::vector<std::shared_ptr<const Corpus>> open_parts(
      const DatasetSpec& dataset, const std::vector<std::vector<TokenFile>>& parts) const {
    std::vector<std::shared_ptr<const Corpus>> corpora;
    Findings ignored;
    const std::int32_t eos = masking_eos(dataset, facts_, config_, ignored);
    const bool all_have_samples = ignored.attempt([&] {
      for (const std::vector<TokenFile>& files : parts) {
        corpora.push_back(std::make_shared<const Corpus>(make_corpus(
            dataset, files, config_, end_tokens_of(dataset.name(), files, eos, config_, ignored))));
      }
    });
    if (!all_have_samples) return {};
    return corpora;
  }

  /// Replaces each path's files of examples by files of samples.
  ExampleSummary pack(const DatasetSpec& dataset,
                      std::vector<std::vector<TokenFile>>& parts) const {
    const PackingRules rules = packing_rules(dataset, config_);
    ExampleCounts counts;
    for (std::vector<TokenFile>& part : parts)
      part = examples_as_samples(part, rules, counts, world_, hooks_);
    return {dataset.name() + ": " + describe_examples(counts, rules),
            world_.agree([&] { return judge_examples(counts, rules, dataset.name()); })};
  }

  /// The token files of each path.
  std::vector<std::vector<TokenFile>> tokenize_text(const DatasetSpec& dataset,
                                                    std::vector<std::vector<TextFile>> texts) {
    std::vector<std::vector<TokenFile>> parts;
    texts.resize(dataset.paths.size());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      share_files(texts[i], world_);
      ShardJob job{std::move(texts[i]), *tokenizer_, config_.tokenizer, dataset.text_column};
      job.hooks = hooks_;
      if (dataset.has_examples) {
        Findings findings;
        job.examples = example_rules(facts_ ? facts_->eos : std::nullopt, config_, findings);
        if (i == 0) console_.report(findings);
      }
      std::vector<TokenFile> part = text_as_tokens(dataset.paths[i], job, world_, console_);
      if (dataset.fraction(i) < 1) {
        check_indexes(dataset,
                      [&] { return check_index_share(part, world_.rank(), world_.size()); });
        world_.agree([&] { keep_leading_share(part, dataset.fraction(i)); });
      }
      if (dataset.max_examples)
        world_.agree([&] { keep_leading_documents(part, *dataset.max_examples); });
      parts.push_back(std::move(part));
    }
    return parts;
  }

  const Config& config_;
  const NamedFiles& tokenizer_copy_;
  const Communicator& world_;
  Console& console_;
  const TokenizingHooks& hooks_;
  Index datasets_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<TokenizerFacts> facts_;
};

}  // namespace

std::vector<OpenDataset> open_datasets(const std::vector<DatasetSpec>& datasets,
                                       const Config& config, const NamedFiles& tokenizer_copy,
                                       const Communicator& world, Console& console,
                                       const TokenizingHooks& hooks) {
  DatasetOpener opener(config, tokenizer_copy, world, console, hooks, std::ssize(datasets));
  std::vector<DatasetFiles> listings = opener.list(datasets);
  std::vector<OpenDataset> opened;
  opened.reserve(datasets.size());
  for (std::size_t i = 0; i < datasets.size(); ++i) {
    opened.push_back(opener.open(datasets[i], std::move(listings[i])));
  }
  return opened;
}

}  // namespace anygrid
