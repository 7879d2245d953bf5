#include <cmath>
#include <map>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/train/run_plan.hpp"
#include "data/files/share.hpp"
#include "data/tokenizer/detokenizer.hpp"
#include "job_config.hpp"
#include "train/logs/rows.hpp"
#include "train/trained_model.hpp"

namespace anygrid {
namespace {

/// Moves `data` on from `start` to `step`, and returns that step's batch. The log knows better than
/// the config how large the batches were.
Index advance_to(Index step, TrainingData& data, const Start& start) {
  const Range steps{start.header.progress.step + 1, step + 1};
  const std::string log = metrics_path(start.config.checkpoints.path);
  std::map<Index, double> logged_samples;
  double logged_tokens = NAN;
  if (path_kind(log) == PathKind::file) {
    for_each_row(log, [&](const MetricsRow& row) {
      if (steps.contains(row.step)) logged_samples[row.step] = row.number("consumed_samples");
      if (row.step == step) logged_tokens = row.number("consumed_tokens");
    });
  }
  Index consumed = start.header.progress.consumed_samples;
  Index batch = 0;
  for (Index next = steps.begin; next < steps.end; ++next, consumed += batch) {
    const auto row = logged_samples.find(next);
    const double logged =
        row == logged_samples.end() ? 0 : row->second - static_cast<double>(consumed);
    batch = logged >= 1 && logged < 0x1p31 ? static_cast<Index>(logged)
                                           : start.config.tokens.global_batch_size;
    Findings ignored;
    data.begin_step(next, batch, ignored);
  }
  if (std::abs(logged_tokens - static_cast<double>(data.tokens_in(consumed))) > 0) {
    throw InputError(
        "up to step {}, the run had another sequence length than this config, so its samples were "
        "others; give the config that it had, and a step after one of its checkpoints",
        step);
  }
  return batch;
}

/// Without a checkpoint before the step, only a later one can tell whether this is the run's data.
void compare_with_later_checkpoint(const Config& given, const Communicator& alone,
                                   Console& console) {
  const std::vector<ListedCheckpoint> saved = list_checkpoints(given.checkpoints.path);
  if (saved.empty()) return;
  Config config = given;  // The data is compared only if there is a step left.
  config.tokens.train_steps = std::max(config.tokens.train_steps, saved.back().step + 1);
  Findings findings;
  const Start later =
      preview_start(config, {"", slice_count(config, 1), "", saved.back().step}, findings);
  Console silent(false);
  if (findings.problems.empty())
    findings.attempt([&] { open_training_data(later, alone, silent); });
  if (findings.problems.empty()) return;
  console.warn(
      fmt::format("these may not be the run's samples, since this config could not continue {}: {}",
                  saved.back().path, findings.problems.front()));
}

std::optional<Tokenizer> find_tokenizer(const Start& start, Console& console) {
  if (start.config.tokenizer.empty()) return std::nullopt;
  try {
    return Tokenizer::load(start.config.tokenizer, start.header.files);
  } catch (const InputError& error) {
    console.warn(fmt::format("the samples are shown without their text: {}", error.what()));
    return std::nullopt;
  }
}

/// Its tokens without any padding.
std::span<const std::int32_t> real_tokens(const SampleOrigin& sample) {
  const std::span all(sample.tokens);
  return sample.examples.empty() ? all : all.first(sample.examples.back().end);
}

/// Some tokens as text, or else as ids, with each run of labels between [[ and ]].
std::string with_labels_marked(const SampleOrigin& sample, Range tokens,
                               const std::optional<Tokenizer>& tokenizer) {
  const auto is_label = [&](Index at) {
    return tokens.contains(at) && sample.labels[at] != kMaskedLabel;
  };
  std::optional<Detokenizer> detokenizer;
  if (tokenizer) detokenizer.emplace(*tokenizer, /*skip_special=*/false, /*starts_text=*/true);
  std::string text;
  for (Index at = tokens.begin; at < tokens.end; ++at) {
    if (!tokenizer && at > tokens.begin) text += ' ';
    if (is_label(at) && !is_label(at - 1)) text += "[[";
    if (detokenizer) {
      detokenizer->add(sample.tokens[at], text);
      if (is_label(at) != is_label(at + 1) || at + 1 == tokens.end) detokenizer->finish(text);
    } else {
      text += std::to_string(sample.tokens[at]);
    }
    if (is_label(at) && !is_label(at + 1)) text += "]]";
  }
  return text;
}

void say_contents(const SampleOrigin& sample, const std::optional<Tokenizer>& tokenizer,
                  Console& console) {
  const Index all = std::ssize(sample.tokens);
  if (sample.labels.empty())
    return console.say("  " +
                       (tokenizer ? tokenizer->decode(sample.tokens) : json_line(sample.tokens)));
  for (const Range example : sample.examples.empty() ? std::vector{Range{0, all}} : sample.examples)
    console.say("  " + with_labels_marked(sample, example, tokenizer));
  if (const Index padding = all - std::ssize(real_tokens(sample)); padding > 0)
    console.say(fmt::format("  ({} of padding)", plural(padding, "token")));
}

std::string sample_json(const SampleOrigin& sample, const std::optional<Tokenizer>& tokenizer) {
  const auto in_file = [&](const OrderedJson& value) {
    return sample.file.empty() ? OrderedJson() : value;
  };
  OrderedJson json = {{"dataset", sample.dataset},
                      {"file", in_file(sample.file)},
                      {"offset", in_file(sample.offset)},
                      {"tokens", sample.tokens}};
  if (tokenizer) json["text"] = tokenizer->decode(real_tokens(sample));
  for (const std::int32_t label : sample.labels)
    json["labels"].push_back(label == kMaskedLabel ? -100 : label);
  for (const Range example : sample.examples) json["example_lengths"].push_back(example.size());
  return json_line(json);
}

void show_samples(const SamplesArguments& arguments, const Communicator& alone, Console& console) {
  Findings findings;
  const Config config = load_job_config(arguments.job, alone, findings).config;
  findings.throw_problems();
  if (arguments.step > config.tokens.train_steps) {
    throw InputError("--step {} comes after the run's last step, which is {}", arguments.step,
                     config.tokens.train_steps);
  }
  const Start start = preview_start(
      config, {arguments.job.resume, slice_count(config, 1), "", arguments.step - 1}, findings);
  findings.throw_problems();
  if (start.header.progress.step >= arguments.step) {
    throw InputError("the run begins after step {}; choose a later --step",
                     start.header.progress.step);
  }
  Console silent(false);  // Standard output is for the samples.
  TrainingData data = open_training_data(start, alone, silent);
  const Index batch = advance_to(arguments.step, data, start);
  if (!start.from_own_folder) compare_with_later_checkpoint(config, alone, console);
  const std::optional<Tokenizer> tokenizer = find_tokenizer(start, console);
  for (Index number = 0; number < batch; ++number) {
    const SampleOrigin sample = data.trace(number);
    if (arguments.json) {
      console.say(sample_json(sample, tokenizer));
      continue;
    }
    console.say(fmt::format(
        "sample {} of {}: {}{}", number + 1, batch, sample.dataset,
        sample.file.empty() ? "" : fmt::format(", at token {} of {}", sample.offset, sample.file)));
    say_contents(sample, tokenizer, console);
  }
}

}  // namespace

ExitStatus run_samples(const SamplesArguments& arguments, Session& session) {
  const Communicator alone = session.world.alone();
  on_first_rank(session.world, [&] { show_samples(arguments, alone, session.console); });
  return ExitStatus::done;
}

}  // namespace anygrid
