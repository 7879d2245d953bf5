#include "start_rules.hpp"

#include "anygrid/config/load.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/core/version.hpp"
#include "anygrid/optim/rate.hpp"
#include "anygrid/train/run_plan.hpp"
#include "config/adaptation.hpp"
#include "config/nanotron_origin.hpp"
#include "data/files/paths.hpp"
#include "sources.hpp"
#include "tokenizer_rules.hpp"

namespace anygrid {
namespace {

/// Empty if both compute the same.
std::string describe_model_changes(const ModelConfig& before, const ModelConfig& model) {
  std::vector<std::string> changes;
  for (const auto& [key, old_value, new_value] : compare_mathematics(before, model))
    changes.push_back(fmt::format("{} was {}, and is {}", key, old_value, new_value));
  return join(changes, "; ");
}

bool check_same_model(const ModelConfig& saved, const ModelConfig& model, const std::string& path,
                      Findings& findings) {
  const std::string changes = describe_model_changes(saved, model);
  if (changes.empty()) return true;
  const bool could_adapt = compare_mathematics(saved, without_adaptation(model, saved)).empty();
  findings.problems.push_back(fmt::format(
      "{} holds another model: {}. Change that back, or {} in a new checkpoints_path", path,
      changes, could_adapt ? "go on from this checkpoint" : "train the new model afresh"));
  return false;
}

/// Checks the model of a run that begins in a folder of its own.
bool adapt_model(const ModelConfig& saved, bool takes_moments, Start& start, Findings& findings) {
  const ModelConfig& model = start.config.model;
  if (!check_same_model(saved, without_adaptation(model, saved), start.path, findings))
    return false;
  if (model.vocabulary > saved.vocabulary && takes_moments) {
    findings.problems.push_back(fmt::format(
        "model.model_config.vocab_size is {}, but {} has {}, and no moments for the new tokens; "
        "change it back, or set checkpoints.load_optimizer to false",
        model.vocabulary, start.path, saved.vocabulary));
    return false;
  }
  if (model.vocabulary > saved.vocabulary) start.kind = Start::Kind::foreign;
  announce_adaptation(saved, model, start.path, findings);
  return true;
}

/// A new run may leave out the rows with which nanotron padded the vocabulary, or keep them.
void settle_padding(ModelConfig& saved, const config::NanotronOrigin& origin, Start& start) {
  const Index wanted = start.config.model.vocabulary;
  if (start.from_own_folder || wanted == saved.vocabulary || !origin.vocabularies.contains(wanted))
    return;
  // Only nanotron's own files can have more rows than their config says.
  if (wanted > saved.vocabulary && !is_folder(start.path)) return;
  saved.vocabulary = wanted;
  start.kind = Start::Kind::foreign;
}

/// A batch that merely follows from other keys must not change by accident.
void settle_batch(const TokensConfig& saved, TokensConfig& tokens, const std::string& path,
                  Findings& findings) {
  if (tokens.global_batch_given || tokens.global_batch_size == saved.global_batch_size) return;
  const bool only_dp_differs = !saved.global_batch_given &&
                               tokens.micro_batch_size == saved.micro_batch_size &&
                               tokens.accumulation == saved.accumulation;
  if (only_dp_differs) {
    findings.notes.push_back(
        fmt::format("the global batch stays at the checkpoint's {} samples, although "
                    "parallelism.dp now implies {}; set tokens.global_batch_size to change it",
                    saved.global_batch_size, tokens.global_batch_size));
  } else {
    findings.problems.push_back(
        fmt::format("micro_batch_size x batch_accumulation_per_replica x dp gives a global batch "
                    "of {0}, but {1} was trained with {2}; set tokens.global_batch_size to {2} to "
                    "keep it, or to {0} to change it",
                    tokens.global_batch_size, path, saved.global_batch_size));
  }
  tokens.global_batch_size = saved.global_batch_size;
}

void check_exact_mode(const Config& before, const CheckpointHeader& saved, const Config& config,
                      const StartRequest& request, const std::string& path, Findings& findings) {
  if (config.tokens.micro_batch_size != before.tokens.micro_batch_size) {
    findings.problems.push_back(
        fmt::format("tokens.micro_batch_size is {}, but {} was trained with {}; in exact mode it "
                    "fixes the order of sums, so restore it or turn parallelism.exact off",
                    config.tokens.micro_batch_size, path, before.tokens.micro_batch_size));
  }
  if (request.slices != saved.slices) {
    findings.problems.push_back(fmt::format(
        "parallelism.exact_max_tp gives {0} slices, but {1} was trained with {2}; in exact mode "
        "they fix the order of sums, so set it to {2} or turn parallelism.exact off",
        request.slices, path, saved.slices));
  }
  if (config.parallelism.exact_accumulation != saved.exact_accumulation) {
    findings.problems.push_back(fmt::format(
        "parallelism.exact_accumulation is {0}, but {1} was trained with {2}; in exact mode it "
        "fixes the order of sums, so set it to {2} or turn parallelism.exact off",
        config.parallelism.exact_accumulation, path, saved.exact_accumulation));
  }
  if (pair_count(config) != saved.exact_max_cp) {
    findings.problems.push_back(fmt::format(
        "parallelism.exact_max_cp is {0}, but {1} was trained with {2}; in exact mode it fixes the "
        "order of sums, so set it to {2} or turn parallelism.exact off",
        pair_count(config), path, saved.exact_max_cp));
  }
  if (saved.arithmetic_version != kArithmeticVersion) {
    findings.warnings.push_back(
        fmt::format("{} comes from another build ({}, with version {} of the arithmetic; this has "
                    "version {}), so the bits may differ from here on",
                    path, saved.build_id, saved.arithmetic_version, kArithmeticVersion));
  } else if (!request.fingerprint.empty() && saved.fingerprint != request.fingerprint) {
    findings.warnings.push_back(
        fmt::format("{} comes from another processor type or library ({}; this is {}), so the bits "
                    "may differ from here on",
                    path, saved.fingerprint, request.fingerprint));
  }
}

/// A new train_steps is enough for that, since the decay's length follows it by default.
void warn_of_rate_jump(const Config& before, const Config& config, Index step, Findings& findings) {
  const double planned = learning_rate(before.optimizer.rate, step + 1);
  const double rate = learning_rate(config.optimizer.rate, step + 1);
  if (step == 0 || step >= config.tokens.train_steps) return;
  if (std::abs(rate - planned) <= 0.1 * std::max(rate, planned)) return;
  findings.warnings.push_back(fmt::format(
      "the learning rate jumps from {:.3g} at step {} to {:.3g} at step {}, where the earlier "
      "schedule had {:.3g}. If that is not meant, keep that schedule; its lr_decay_steps was {}",
      learning_rate(before.optimizer.rate, step), step, rate, step + 1, planned,
      before.optimizer.rate.decay_steps));
}

/// The two load_ keys act once, on the source. A requeued job would otherwise lose its own work.
void choose_contents(Start& start, const CheckpointHeader& saved, Findings& findings) {
  const CheckpointConfig& keys = start.config.checkpoints;
  if (start.from_own_folder && !(keys.load_optimizer && keys.load_lr_scheduler)) {
    findings.notes.emplace_back(
        "load_optimizer and load_lr_scheduler apply only to a new folder; this one is continued in "
        "full");
  }
  if (start.from_own_folder || keys.load_optimizer) {
    start.contents = Contents::weights_and_moments;
    start.header.progress.adam_step = saved.progress.adam_step;
  } else {
    start.description += ", with a fresh optimizer";
  }
  if (start.from_own_folder || keys.load_lr_scheduler) {
    start.header.progress.step = saved.progress.step;
    start.header.progress.consumed_samples = saved.progress.consumed_samples;
    start.header.data_position = saved.data_position;
  } else {
    start.description += ", counting steps and data from 0";
  }
}

}  // namespace

void announce_adaptation(const ModelConfig& trained, const ModelConfig& model,
                         const std::string& path, Findings& findings) {
  const std::string changes = describe_model_changes(trained, model);
  if (changes.empty()) return;
  // It is a warning, since a key that was merely left out of the config has the same effect.
  findings.warnings.push_back(fmt::format(
      "the weights of {} go on in a changed model: {}{}", path, changes,
      model.vocabulary > trained.vocabulary ? ". New tokens start as the mean of the others" : ""));
}

bool keeps_order_of_sums(const Config& before, const Config& config, bool is_own_folder) {
  return before.parallelism.exact && config.parallelism.exact &&
         (is_own_folder || (config.checkpoints.load_lr_scheduler &&
                            before.tokens.sequence_length == config.tokens.sequence_length));
}

Start reconcile(const Config& config, const StartRequest& request, Purpose purpose,
                const std::string& path, const CheckpointHeader& saved, Findings& findings) {
  Config before;
  try {
    before = parse_saved_config(saved.config);
  } catch (const Error& error) {  // Its checksum was right, so no older file should stand in.
    throw RunError("{}: {}", path, error.what());
  }
  Start start{.kind = Start::Kind::checkpoint,
              .path = path,
              .from_own_folder = purpose == Purpose::carry_on,
              .config = config};
  if (before.tokenizer == config.tokenizer) start.header.files = saved.files;
  if (const auto origin = config::NanotronOrigin::from_comment(saved.config)) {
    start.header.config = origin->comment();
    settle_padding(before.model, *origin, start);
  }
  const bool may_adapt =
      !start.from_own_folder && !is_same_path(parent_folder(path), config.checkpoints.path);
  const bool takes_moments =
      purpose != Purpose::weights && saved.has_optimizer && config.checkpoints.load_optimizer;
  // With another model, whatever else differs is beside the point.
  if (may_adapt ? !adapt_model(before.model, takes_moments, start, findings)
                : !check_same_model(before.model, config.model, path, findings)) {
    return start;
  }
  compare_tokenizers({before.tokenizer, saved.files}, config, path, findings);
  if (purpose == Purpose::weights || !saved.has_optimizer) {
    start.description = "the weights of " + path;
    if (purpose != Purpose::weights)
      findings.notes.push_back(path + " holds only weights, so the run begins at step 0");
    return start;
  }

  start.description = fmt::format("step {} of {}, saved on {}", saved.progress.step, path,
                                  to_string(saved.grid, saved.factors));
  choose_contents(start, saved, findings);
  if (start.from_own_folder || config.checkpoints.load_lr_scheduler) {
    settle_batch(before.tokens, start.config.tokens, path, findings);
    if (keeps_order_of_sums(before, config, start.from_own_folder))
      check_exact_mode(before, saved, config, request, path, findings);
    warn_of_rate_jump(before, config, saved.progress.step, findings);
  }
  for (const auto& [key, old_value, new_value] : compare(before, start.config))
    findings.notes.push_back(fmt::format("{} changes from {} to {}", key, old_value, new_value));
  return start;
}

}  // namespace anygrid
