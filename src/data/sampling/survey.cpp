#include "anygrid/data/survey.hpp"

#include <cmath>
#include <deque>
#include <utility>

#include "cross_check.hpp"
#include "data/examples/estimate.hpp"
#include "data/text/documents.hpp"
#include "data/token_files/index_check.hpp"
#include "data/token_files/text_cache.hpp"
#include "data/tokenizer/encoder.hpp"
#include "datasets.hpp"
#include "stages.hpp"

namespace anygrid {
namespace {

struct SizeEstimate {
  double tokens = 0;
  bool is_exact = true;
};

/// Tokenizes the start of the text, and assumes that the rest is like it.
SizeEstimate estimate_tokens(const std::vector<TextFile>& files, const std::string& column,
                             const Tokenizer& tokenizer) {
  constexpr std::size_t kTrialBytes = 1 << 20;
  const Index total = total_bytes(files);
  DocumentReader reader(files, {0, total}, column);
  const TokenizerTables& tables = tokenizer.tables();
  Encoder encoder(tables, kTrialBytes);
  std::vector<std::int32_t> tokens;
  std::size_t added = 0;
  std::string text;
  for (std::size_t tried = 0; tried < kTrialBytes; tried += text.size() + 1) {
    text.clear();
    const DocumentReader::Found found = reader.next();
    if (found == DocumentReader::Found::end) return {static_cast<double>(tokens.size() + added)};
    if (found == DocumentReader::Found::nothing_yet) continue;
    reader.read(text, kTrialBytes);
    encoder.encode(text, tokens);
    added += tables.prefix.size() + tables.suffix.size();
  }
  const double share = std::max<double>(reader.bytes_done(), 1) / static_cast<double>(total);
  return {static_cast<double>(tokens.size() + added) / share, false};
}

/// One process reads no more of a dataset's indexes than this; a job's ranks share the rest.
bool has_small_indexes(const std::vector<TokenFile>& files) {
  Index bytes = 0;
  for (const TokenFile& file : files) bytes += file.facts.index_bytes;
  return bytes <= Index{256} << 20;
}

/// Whether no epoch was begun at another sequence length.
bool is_all_at(const DataPosition& position, Index length) {
  return position.order.sequence_length == length &&
         std::ranges::all_of(position.earlier, [&](const auto& use) {
           return !use.second.unfinished || use.second.unfinished->sequence_length == length;
         });
}

/// Of the dataset that the run last read under this name; the name itself if there is none.
std::uint64_t fingerprint_named(const DataPosition& position, std::uint64_t name) {
  for (const DataPosition::Member& member : position.members) {
    if (member.name == name) return member.fingerprint;
  }
  for (const auto& [fingerprint, used] : position.earlier) {
    if (used.name == name) return fingerprint;
  }
  return name;
}

class Surveyor {
 public:
  Surveyor(const Config& config, const NamedFiles& tokenizer_copy, Findings& findings)
      : config_(config), tokenizer_copy_(tokenizer_copy), findings_(findings) {}

  /// The name and size; nothing if there is a problem.
  std::optional<DatasetSurvey> measure(const DatasetSpec& dataset) {
    DatasetSurvey survey{.name = dataset.name()};
    if (dataset.kind == DatasetConfig::Kind::random) return survey;
    std::optional<DatasetFiles> files = list_dataset(dataset, config_, findings_);
    const bool is_text = dataset.kind == DatasetConfig::Kind::text;
    if (is_text && !std::exchange(tried_tokenizer_, true)) {
      findings_.attempt([&] { tokenizer_ = load_text_tokenizer(config_, tokenizer_copy_); });
    }
    if (!files || (is_text && !tokenizer_) || config_.tokens.sequence_length <= 0) return {};
    if (!dataset.splits.for_validation)
      training_.push_back({&specs_.emplace_back(dataset), &files_.emplace_back(*files)});
    const bool is_sound = findings_.attempt([&] {
      if (dataset.has_examples) return measure_examples(dataset, files->texts, survey);
      if (is_text) files->tokens = {stand_in_for_text(dataset, files->texts, survey.estimated)};
      const Corpus corpus = make_corpus(dataset, files->tokens, config_);
      survey.samples = corpus.samples();
      // Its first windows show whether the data suits the model.
      if (!is_text && config_.model.vocabulary > 0) corpus.fingerprint_share(0, 128);
      if (config_.loss.document_masking && has_small_indexes(files->tokens))
        check_index_share(files->tokens, 0, 1);
    });
    if (!is_sound) return {};
    return survey;
  }

  /// Replaces the member's hashes, unless the dataset has a problem or needs tokenizing.
  void identify(const DatasetSpec& dataset, DataPosition::Member& member) {
    if (dataset.kind == DatasetConfig::Kind::random) {
      member.fingerprint = 0;
      return;
    }
    std::optional<DatasetFiles> files = list_dataset(dataset, config_, findings_);
    if (!files || !dataset.fractions.empty()) return;
    for (const std::vector<TextFile>& texts : files->texts) {
      if (!tokenizer_ || !needs_no_tokenizing(texts, *tokenizer_)) return;
      for (const TextFile& file : texts) files->tokens.push_back(bytes_as_tokens(file));
    }
    const bool masks = config_.loss.document_masking;
    const std::int32_t eos = masks ? masking_eos(dataset, facts(), config_, findings_) : kNoToken;
    findings_.attempt([&] {
      const Corpus corpus =
          make_corpus(dataset, files->tokens, config_,
                      end_tokens_of(dataset.name(), files->tokens, eos, config_, findings_));
      member.fingerprint = corpus.fingerprint_share(0, 1);
      if (masks && has_small_indexes(files->tokens))
        member.document_ends = corpus.document_ends_share(0, 1);
    });
  }

  /// Checks the stage under way, whose members have these sizes, as TrainingData::restore does.
  void check_restart(const DataStage& stage, const std::vector<Index>& sizes, DataPosition& saved,
                     Index step) {
    DataPosition start = start_of_stage(config_, stage, saved.rules);
    const std::vector<BlendMember> members =
        blend_of(stage.dataset, saved.rules == DataPosition::Rules::released);
    for (std::size_t i = 0; i < std::min(members.size(), saved.members.size()); ++i) {
      start.members[i].fingerprint = saved.members[i].fingerprint;
      start.members[i].samples = sizes[i];
      identify(members[i].dataset, start.members[i]);
    }
    if (findings_.attempt([&] { saved.continue_with(start, member_names(stage), step); }))
      warn_of_released_order(saved, stage, findings_);
  }

  /// Moves `position` on to a later stage. Text that needs tokenizing is recognised by its name.
  void look_ahead(const DataStage& stage, const std::vector<Index>& sizes, DataPosition& position) {
    if (is_all_at(position, config_.tokens.sequence_length)) return;
    DataPosition start = start_of_stage(config_, stage, position.rules);
    const std::vector<BlendMember> members = blend_of(stage.dataset);
    for (std::size_t i = 0; i < members.size(); ++i) {
      start.members[i].fingerprint = fingerprint_named(position, start.members[i].name);
      start.members[i].samples = sizes[i];
      identify(members[i].dataset, start.members[i]);
    }
    warn_of_repeats(position, start, stage, findings_);
  }

  void cross_check_all() { cross_check(training_, config_, facts(), findings_); }

 private:
  const std::optional<TokenizerFacts>& facts() {
    if (!facts_) facts_ = facts_of_tokenizer(config_, tokenizer_copy_, tokenizer_);
    return facts_;
  }

  void measure_examples(const DatasetSpec& dataset, const std::vector<std::vector<TextFile>>& texts,
                        DatasetSurvey& survey) {
    const ExampleRules rules = example_rules(tokenizer_->eos(), config_, findings_);
    const PackingRules packing = packing_rules(dataset, config_);
    ExampleCounts counts;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      const SampleEstimate size = estimate_samples(texts[i], dataset.max_examples,
                                                   tokenizer_->tables(), rules, packing, counts);
      const double fraction = dataset.fraction(i);
      survey.estimated = survey.estimated || !size.is_exact || fraction < 1;
      survey.samples += std::llround(std::ceil(size.samples * fraction));
    }
    const std::string name = survey.estimated ? "the start of " + survey.name : survey.name;
    for (std::string& warning : judge_examples(counts, packing, name))
      findings_.warnings.push_back(std::move(warning));
    survey.examples = name + ": " + describe_examples(counts, packing);
  }

  /// A file that does not exist, with as many tokens as the text will give.
  TokenFile stand_in_for_text(const DatasetSpec& dataset,
                              const std::vector<std::vector<TextFile>>& texts, bool& estimated) {
    TokenFile all;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      SizeEstimate size = estimate_tokens(texts[i], dataset.text_column, *tokenizer_);
      if (needs_no_tokenizing(texts[i], *tokenizer_)) {
        size = {};
        for (const TextFile& file : texts[i]) size.tokens += bytes_as_tokens(file).facts.tokens;
      }
      const double fraction = dataset.fraction(i);
      estimated = estimated || !size.is_exact || fraction < 1;
      all.facts.tokens += static_cast<Index>(size.tokens * fraction);
    }
    return all;
  }

  const Config& config_;
  const NamedFiles& tokenizer_copy_;
  Findings& findings_;
  bool tried_tokenizer_ = false;
  std::optional<Tokenizer> tokenizer_;
  std::optional<TokenizerFacts> facts_;
  std::deque<DatasetSpec> specs_;
  std::deque<DatasetFiles> files_;
  std::vector<ListedDataset> training_;  ///< Points into those two.
};

}  // namespace

std::vector<DatasetSurvey> survey_data(const Config& config, Findings& findings,
                                       std::string_view position, Index step,
                                       const NamedFiles& tokenizer_copy) {
  Surveyor surveyor(config, tokenizer_copy, findings);
  std::optional<DataPosition> saved;
  if (!position.empty()) saved = read_position(position, config, step, findings);
  std::vector<DatasetSurvey> surveys;
  for (std::size_t i = 0; i < config.stages.size(); ++i) {
    const DataStage& stage = config.stages[i];
    const Range steps = steps_of_stage(config, i);
    if (steps.empty() && i > 0) {
      findings.notes.push_back(fmt::format(
          "the data stage {} begins at step {}, after the last one, so its data is not checked",
          stage.name, stage.first_step));
      continue;
    }
    if (step > 0 && steps.end <= step + 1) continue;
    // The steps that have been taken may have had another batch.
    const bool is_begun = saved && steps.begin <= step;
    double samples = static_cast<double>(is_begun ? steps.end - step - 1 : steps.size()) *
                     static_cast<double>(config.tokens.global_batch_size);
    if (is_begun) {
      for (const DataPosition::Member& member : saved->members)
        samples += static_cast<double>(member.taken);
    }
    const bool as_released = release_began(stage, position, config, step);
    std::vector<Index> sizes;
    for (const auto& [dataset, weight, names] : blend_of(stage.dataset, as_released)) {
      std::optional<DatasetSurvey> survey = surveyor.measure(dataset);
      sizes.push_back(survey ? survey->samples : 0);
      if (!survey) continue;
      survey->stage = stage.name;
      survey->weight = weight;
      if (survey->samples > 0) survey->epochs = weight * samples / survey->samples;
      survey->steps_per_epoch =
          static_cast<double>(survey->samples) / weight /
          static_cast<double>(std::max<Index>(config.tokens.global_batch_size, 1));
      surveys.push_back(*survey);
    }
    if (is_begun) surveyor.check_restart(stage, sizes, *saved, step);
    if (saved && steps.begin > step && config.tokens.sequence_length > 0)
      surveyor.look_ahead(stage, sizes, *saved);
  }
  for (const BlendMember& member : validation_members(config)) surveyor.measure(member.dataset);
  surveyor.cross_check_all();
  drop_repeats(findings);
  return surveys;
}

}  // namespace anygrid
