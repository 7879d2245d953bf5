#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "anygrid/config/config.hpp"
#include "anygrid/core/console.hpp"
#include "anygrid/core/findings.hpp"
#include "anygrid/data/sample.hpp"
#include "anygrid/data/tokenizer.hpp"

namespace anygrid {

class Communicator;

/// Lets a job stop while its text is tokenized. All ranks make each call together.
struct TokenizingHooks {
  std::function<bool()> must_stop = [] { return false; };
  std::function<void()> on_kept = [] {};  ///< The cache has gained work that a later job can use.
};

/// Thrown on all ranks after `must_stop`, once what is finished has been kept.
struct TokenizingStopped : std::exception {};

/// Where a sample comes from.
struct SampleOrigin {
  std::string dataset;
  std::string file;                  ///< In which it begins; empty for random tokens.
  Index offset = 0;                  ///< In tokens.
  std::vector<std::int32_t> tokens;  ///< sequence_length + 1 of them.

  /// For examples, and under a loss mask: each of those tokens if it is a label, or kMaskedLabel.
  std::vector<std::int32_t> labels = {};
  std::vector<Range> examples = {};  ///< Among the tokens. Padding follows the last.
};

/// What has become of the rows of a dataset for fine-tuning.
struct ExampleSummary {
  std::string description;
  std::vector<std::string> warnings;
};

/// The samples of every step. Their order is a function of the config, never of the grid: every
/// rank follows the same position, and reads the samples that it needs.
class TrainingData {
 public:
  /// Collective. Opens the datasets of the stages that steps `first_step` to train_steps use, and
  /// tokenizes text into the cache. All ranks throw alike. Rank 0's `tokenizer_copy` stands in for
  /// a tokenizer that is gone.
  TrainingData(const Config& config, const Communicator& world, Console& console,
               Index first_step = 1, const NamedFiles& tokenizer_copy = {});

  /// The same for a job that will restore `position`. A stage that a release began keeps its files.
  TrainingData(const Config& config, const Communicator& world, Console& console, Index first_step,
               const NamedFiles& tokenizer_copy, std::string_view position);
  TrainingData(const Config& config, const Communicator& world, Console& console, Index first_step,
               const NamedFiles& tokenizer_copy, std::string_view position,
               const TokenizingHooks& hooks);
  TrainingData(TrainingData&&) noexcept;
  ~TrainingData();

  /// Moves on to the next step, counted from 1. Notes a new stage or epoch.
  void begin_step(Index step, Index global_batch, Findings& findings);

  /// Reads a sample of the current step, from one thread at a time, allocating nothing. A token
  /// outside the vocabulary is an InputError on the ranks that read it.
  void read(Index sample_in_step, Sample out) const;

  SampleOrigin trace(Index sample_in_step) const;

  /// That of the current step.
  const std::string& stage_name() const;

  /// The position after the current step: a few lines of text for the checkpoint.
  std::string position() const;

  /// Continues from the position saved at `step`. Adds a problem if the stage under way no longer
  /// has the same data; throws RunError if the text is not a position. Warns of samples that will
  /// repeat.
  void restore(std::string_view position, Index step, Findings& findings);

  /// The run's tokens after the current step, given its samples, whatever lengths those had.
  Index tokens_in(Index consumed_samples) const;

  const std::vector<ExampleSummary>& examples() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// One path of `validation.dataset`.
struct ValidationSet {
  std::string name;  ///< As the config writes it.
  Range samples;
};

/// The samples of `validation.dataset`, in file order.
class ValidationData {
 public:
  /// Collective, like TrainingData. The config must have a validation dataset.
  ValidationData(const Config& config, const Communicator& world, Console& console,
                 const NamedFiles& tokenizer_copy = {});
  ValidationData(const Config& config, const Communicator& world, Console& console,
                 const NamedFiles& tokenizer_copy, const TokenizingHooks& hooks);
  ValidationData(ValidationData&&) noexcept;
  ~ValidationData();

  /// All the samples there are; the caller applies limit_val_batches.
  Index size() const;
  void read(Index sample, Sample out) const;

  /// In order, they hold all samples. Paths of text share one set if any is too short for a sample.
  const std::vector<ValidationSet>& sets() const;

  const std::vector<ExampleSummary>& examples() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace anygrid
