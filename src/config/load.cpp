#include "anygrid/config/load.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "core/strings.hpp"
#include "keys.hpp"
#include "nanotron_origin.hpp"

namespace anygrid {
namespace config {
namespace {

void resolve_batch(Section& run, Config& config) {
  TokensConfig& tokens = config.tokens;
  run.require("tokens.sequence_length", "the number of tokens in a sample");
  run.require("tokens.train_steps", "the number of steps to train for");
  run.require("tokens.micro_batch_size", "the number of samples that a replica computes at once");
  if (!run.has("tokens.global_batch_size_is_explicit")) {
    tokens.global_batch_given = run.has("tokens.global_batch_size");
  }
  const auto product = [](Index a, Index b, Index c) {
    return static_cast<double>(a) * static_cast<double>(b) * static_cast<double>(c);
  };
  const ParallelConfig& grid = config.parallelism;
  if (!run.has("tokens.global_batch_size")) {
    const double batch = product(tokens.micro_batch_size, tokens.accumulation, grid.dp);
    if (batch > kMostInt) {
      run.problem("tokens.micro_batch_size",
                  "times batch_accumulation_per_replica and dp, it must be below 2^31");
    }
    tokens.global_batch_size = static_cast<Index>(std::min<double>(batch, kMostInt));
  }
  if (tokens.micro_batch_size * tokens.sequence_length > kMostInt) {
    run.problem("tokens.micro_batch_size", "times sequence_length, it must be below 2^31");
  }
  if (product(tokens.train_steps, tokens.global_batch_size, tokens.sequence_length) > 0x1p61) {
    run.problem("tokens.train_steps", "the run would take more than 2^61 tokens");
  }
  if (product(grid.tp, grid.pp, grid.virtual_stages) > kMostInt) {
    run.problem("parallelism.tp", "times pp and pp_virtual_stages, it must be below 2^31");
  }
}

void resolve_rate(Section& run, Config& config) {
  RateSchedule& rate = config.optimizer.rate;
  const Index steps = config.tokens.train_steps;
  if (!run.has(kRatePrefix + "min_decay_lr")) rate.minimum = rate.peak;
  if (!run.has(kRatePrefix + "lr_decay_starting_step")) rate.decay_start = rate.warmup_steps;
  if (!run.has(kRatePrefix + "lr_decay_steps")) {
    rate.decay_steps = std::max<Index>(steps - rate.warmup_steps, 0);
    if (rate.decay_start > rate.warmup_steps && rate.minimum != rate.peak) {
      run.note(kRatePrefix + "lr_decay_steps",
               fmt::format("not given, so {} as in nanotron, which outlasts the run; {} would end "
                           "with it",
                           rate.decay_steps, std::max<Index>(steps - rate.decay_start, 0)));
    }
  }
  if (run.failed(kRatePrefix)) return;
  if (run.has(kRatePrefix + "lr_decay_style") && !run.has(kRatePrefix + "min_decay_lr")) {
    run.note(kRatePrefix + "min_decay_lr", "not given, so the rate never falls from its peak");
  }
  if (rate.warmup_steps >= steps && steps > 0) {
    run.note(kRatePrefix + "lr_warmup_steps",
             fmt::format("the run ends at step {}, before the warm-up does", steps));
  }
  if (rate.minimum > rate.peak) {
    run.warn(kRatePrefix + "min_decay_lr", "it is above learning_rate, so the rate will rise");
  }
}

/// Whether the config overrules the weights' value of this key, or of the map that it is in.
bool gives_itself(const Node* model, const std::string& key) {
  const std::string_view name = split(std::string_view(key).substr(kModelPrefix.size()), '.')[0];
  const bool is_scaling = name == "rope_scaling";
  return model != nullptr && model->is_map() &&
         (model->find(name) != nullptr ||
          (is_scaling && model->find("rope_seq_len_interpolation_factor") != nullptr));
}

/// Earlier releases read some keys of a config.json otherwise than transformers does. A run goes on
/// with the model that it began with.
void keep_begun_model(Section& run, const Config& config, const ModelLookup& lookup,
                      ModelHints& hints) {
  ModelConfig begun;
  try {
    begun = lookup(config.checkpoints.path);
  } catch (const Error&) {
    return;  // It has not begun, or its start will say what is wrong.
  }
  ModelConfig kept = *hints.weights;
  kept.tied = begun.tied;
  kept.windows = begun.windows;
  kept.rope_theta = begun.rope_theta;
  kept.rope_scaling = begun.rope_scaling;
  begun.vocabulary = std::min(begun.vocabulary, kept.vocabulary);  // The config may have grown it.
  if (!compare_mathematics(kept, begun).empty()) return;
  for (const ConfigChange& change : compare_mathematics(begun, *hints.weights)) {
    if (gives_itself(run.node("model.model_config"), change.key)) continue;
    run.warn(
        "model.init_method.path",
        fmt::format("the model there now reads as {}: {}, but this run goes on with {}, as it "
                    "began; for that model, start afresh in a new checkpoints_path",
                    change.key.substr(kModelPrefix.size()), change.new_value, change.old_value));
    hints.weights_path = config.checkpoints.path;
  }
  hints.weights = kept;
}

/// Finds the architecture at init_method.path. A run that has begun no longer needs that path, so
/// if it is gone, the run's own checkpoints or the config describe the model.
void look_up_model(Section& run, const Config& config, const ModelLookup& lookup,
                   ModelHints& hints) {
  if (config.init.path.empty() || !lookup) return;
  std::vector<Error> failures;
  for (const std::string& path : {config.init.path, config.checkpoints.path}) {
    try {
      hints.weights = lookup(path);
      hints.weights_path = path;
      if (failures.empty()) keep_begun_model(run, config, lookup, hints);
      return;
    } catch (const Error& error) {
      failures.push_back(error);
    }
  }
  // A failed call does not show that the model is gone, and it may have a tokenizer to give.
  for (const Error& failure : failures) {
    if (failure.status() != ExitStatus::bad_input) throw Error(failure);
  }
  if (has_model_sizes(run.node("model.model_config"))) return;
  run.problem("model.init_method.path", failures[0].what());
}

void resolve_tokenizer(const Section& run, Config& config, ModelHints& hints) {
  if (config.tokenizer.empty()) config.tokenizer = hints.data.tokenizer;
  if (lower_case(config.tokenizer) == "bytes") config.tokenizer = "bytes";
  if (config.tokenizer.empty() && hints.weights) config.tokenizer = hints.weights->tokenizer;
  if (config.tokenizer.empty() && hints.data.has_text) {
    config.tokenizer = "bytes";
    run.warn("tokenizer.tokenizer_name_or_path",
             "not given, so each byte of text is a token; name a tokenizer, or `bytes`");
  }
  if (config.tokenizer == "bytes" && !hints.data.vocabulary) hints.data.vocabulary = 256;
}

void check_checkpoints(Section& run, const Config& config) {
  const std::string& folder = config.checkpoints.path;
  if (folder.empty() || folder.find("://") != std::string::npos) {
    run.problem("checkpoints.checkpoints_path",
                "give a folder on a file system that all ranks see");
  }
  if (folder.starts_with('$')) {
    run.warn("checkpoints.checkpoints_path",
             "variables are not expanded in a config; let the shell do it, with --set");
  }
  if (config.checkpoints.keep_every > 0 && config.checkpoints.keep_last == 0) {
    run.warn("checkpoints.keep_every", "every checkpoint is kept unless keep_last is set too");
  }
}

/// Earlier releases accepted anything in nanotron's section, so nothing there is an error.
void read_metrics_logging(Source& source, const Section& run, GeneralConfig& general) {
  if (!run.has("metrics_logging") || run.has("logging.layer_statistics_interval")) return;
  Index level = 1;
  Index interval = 10;
  Findings own;
  Source lenient{source.name, own};
  const Section section(
      lenient, "metrics_logging.",
      {{"log_level", count(level, 0)}, {"log_detail_interval", count(interval, 1)}},
      run.node("metrics_logging"));
  for (const std::string& problem : own.problems)
    source.findings.warnings.push_back(problem + "; it is ignored");
  if (level > 0 && run.node("metrics_logging")->is_map())
    general.layer_statistics_interval = interval;
}

void check_named_steps(const Section& run, const Config& config) {
  const Index last = config.tokens.train_steps;
  const auto check = [&](const char* key, Index step) {
    if (step > last && last > 0)
      run.warn(key, fmt::format("step {} comes after the run's last, which is {}", step, last));
  };
  for (const Index step : config.checkpoints.keep_steps) check("checkpoints.keep_steps", step);
  for (const Range steps : config.tokens.skip_steps) check("tokens.skip_steps", steps.end - 1);
}

void check_validation(Section& run, Config& config) {
  if (run.has("validation.dataset")) {
    if (config.tokens.validation_interval == 0 && !run.failed("tokens.val_check_interval")) {
      run.note("validation.dataset",
               "only `anygrid eval` reads it, unless tokens.val_check_interval is set");
    }
    return;
  }
  if (config.tokens.validation_interval > 0) {
    run.note("tokens.val_check_interval",
             "there is no validation.dataset, so nothing is validated");
  }
  config.tokens.validation_interval = 0;
}

void check_determinism(Section& run, const Config& config) {
  if (config.general.deterministic || !config.parallelism.exact) return;
  run.problem("general.deterministic",
              "false lets the bits change from run to run, which parallelism.exact forbids; set "
              "it to true, or turn exact mode off");
}

/// Keeps a rank's bytes within 64 bits, so that the check of its memory can be trusted.
void check_activations(Section& run, const Config& config) {
  const ModelConfig& model = config.model;
  const Index width = model.hidden + model.intermediate + model.heads * model.head_dim +
                      model.experts.per_token * (model.hidden + model.experts.width);
  const Index tokens = config.tokens.micro_batch_size * config.tokens.sequence_length;
  if (!run.failed("tokens.") &&
      static_cast<double>(width * model.layers) * static_cast<double>(tokens) > 1e15) {
    run.problem(
        "tokens.sequence_length",
        "a micro-batch would have more than 10^15 activations; lower it, or micro_batch_size");
  }
}

void check_against_model(Section& run, const Config& config, const DataHints& data) {
  const ModelConfig& model = config.model;
  if (config.tokens.sequence_length > model.max_positions && model.max_positions > 0) {
    run.warn("tokens.sequence_length",
             fmt::format("{} exceeds the model's max_position_embeddings, {}",
                         config.tokens.sequence_length, model.max_positions));
  }
  if (data.vocabulary > model.vocabulary) {
    run.warn(kModelPrefix + "vocab_size", fmt::format("{} is below the dataset's vocab_size, {}",
                                                      model.vocabulary, *data.vocabulary));
  }
  if (data.without_positions && config.loss.document_masking) {
    run.problem(kModelPrefix + "_use_doc_masking",
                "a dataset has return_positions: false, which hides its documents; change either");
  }
  const std::string key = "optimizer.weight_decay_exclude_named_params";
  try {
    for (const std::string& pattern : idle_decay_patterns(config.optimizer, model)) {
      run.warn(key, fmt::format("{} matches no parameter; patterns match from the start of "
                                "nanotron's names, such as {}",
                                excerpt(Node::string(pattern)),
                                nanotron_name("model.layers.0.input_layernorm.weight")));
    }
  } catch (const InputError& error) {
    run.problem(key, error.what());
  }
}

void report_ignored(const Section& run, const Source& source) {
  const auto is_false = [&](const char* key) { return run.has(key) && !to_flag(*run.node(key)); };
  if (is_false("checkpoints.save_final_state")) {
    run.note("checkpoints.save_final_state", "the last step is saved all the same");
  }
  if (is_false("optimizer.accumulate_grad_in_fp32")) {
    run.note("optimizer.accumulate_grad_in_fp32",
             "master weights, gradient sums and moments are float32 all the same");
  }
  for (const auto& [key, loss] : {std::pair{"lighteval", "no benchmark will be evaluated"},
                                  {"s3_upload", "no checkpoint will be uploaded"}}) {
    if (!run.has(key)) continue;
    run.warn(key, fmt::format("ignored: {}; checkpoints.after_save can do that, and "
                              "docs/after-save.md has a recipe",
                              loss));
  }
  if (source.ignored.empty()) return;
  source.findings.notes.push_back("ignored keys: " +
                                  join({source.ignored.begin(), source.ignored.end()}, ", "));
}

/// Returns whether the sizes are known.
bool read_run(Source& source, const Node& root, const ModelLookup& lookup,
              Range padded_vocabularies, Config& config) {
  Section run(source, "", run_keys(config), &root);
  resolve_batch(run, config);
  resolve_rate(run, config);
  check_checkpoints(run, config);
  ModelHints hints{read_data(source, run, config), config.tokens.sequence_length};
  hints.padded_vocabularies = padded_vocabularies;
  check_validation(run, config);
  check_named_steps(run, config);
  read_metrics_logging(source, run, config.general);
  read_profiler(source, run.node("profiler"), config.profiler);
  look_up_model(run, config, lookup, hints);
  resolve_tokenizer(run, config, hints);

  const Node* model = run.node("model.model_config");
  if (!hints.weights && !run.failed("model.init_method.path")) {
    run.require("model.model_config", "the model's sizes, or model.init_method.path");
  }
  const bool model_known =
      (hints.weights || has_model_sizes(model) ||
       !(run.failed("model.init_method.path") || run.failed("model.model_config"))) &&
      read_model(source, kModelPrefix, model, hints, config);
  if (model_known) {
    check_activations(run, config);
    check_determinism(run, config);
    check_against_model(run, config, hints.data);
  }
  report_ignored(run, source);

  const auto sizing = {"tokens.", "parallelism.tp", "parallelism.pp", "parallelism.dp",
                       "parallelism.context_parallel_size"};
  return model_known &&
         std::ranges::none_of(sizing, [&](const char* key) { return run.failed(key); });
}

}  // namespace
}  // namespace config

ConfigText read_config_file(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  std::string text(config::kMostBytes + 1, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) throw_unreachable("read the config", path, errno);
  if (std::ssize(text) > config::kMostBytes) {
    throw InputError("{} is larger than the limit of {} for a config", path,
                     format_bytes(config::kMostBytes));
  }
  return {path, text};
}

ParsedConfig parse_config(const ConfigText& file, const std::vector<std::string>& overrides,
                          const ModelLookup& lookup, Findings& findings) {
  return config::parse_config_from(std::nullopt, file, overrides, lookup, findings);
}

ParsedConfig config::parse_config_from(const std::optional<NanotronOrigin>& origin,
                                       const ConfigText& file,
                                       const std::vector<std::string>& overrides,
                                       const ModelLookup& lookup, Findings& findings) {
  ParsedConfig parsed;
  config::Node root;
  if (!findings.attempt([&] { root = config::parse_yaml(file, findings); })) return parsed;
  if (root.is_null() || root.is_map()) {
    for (const std::string& assignment : overrides) {
      findings.attempt([&] { config::apply_override(root, assignment); });
    }
  }
  if (!root.is_map()) {
    findings.problems.push_back(
        fmt::format("{} {}; start from a copy of the example tiny.yaml", file.name,
                    root.is_null() ? "is empty" : "has no lines of \"key: value\""));
    return parsed;
  }
  if (origin) origin->drop_unapplied(root, findings);
  config::Source source{file.name, findings};
  parsed.sizes_known = config::read_run(source, root, lookup,
                                        origin ? origin->vocabularies : Range{}, parsed.config);
  if (!findings.problems.empty()) return parsed;
  const std::string stored = to_yaml(parsed.config);
  if (stored.find("\ufffd") != std::string::npos) {
    findings.warnings.push_back(file.name +
                                ": a path or name is not valid Unicode text, so checkpoints record "
                                "it with U+FFFD; rename it");
  }
  try {
    parse_saved_config(stored);
  } catch (const RunError& error) {
    findings.problems.push_back(fmt::format(
        "{}: with aliases expanded, a checkpoint could not read this config back; shorten its "
        "lists ({})",
        file.name, error.what()));
  }
  return parsed;
}

ModelConfig parse_model_config(const ConfigText& file) {
  Findings findings;
  config::Source source{.name = file.name, .findings = findings, .has_lines = false};
  const config::Node root = config::parse_yaml(file, findings);
  Config config;
  config::read_model(source, "", &root, {}, config);
  findings.throw_problems();
  return config.model;
}

}  // namespace anygrid
