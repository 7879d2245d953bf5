// The keys outside `model_config` and the data.
#include "core/strings.hpp"
#include "keys.hpp"

namespace anygrid::config {
namespace {

constexpr Index kMostRanks = Index{1} << 24;

Field hints(std::map<std::string, std::string>& member) {
  const auto read = [&member](const Node& node) {
    if (!node.is_map()) throw InputError("expected a map, such as {{striping_factor: 16}}");
    for (const Node& entry : node.children) {
      const std::string value = to_text(entry);
      // The least that MPI libraries allow.
      if (entry.key.empty() || entry.key.size() > 35 || value.empty() || value.size() > 255) {
        throw InputError("a hint's name has 1 to 35 characters, and its value 1 to 255");
      }
      member[entry.key] = value;
    }
  };
  const auto write = [&member] {
    Node map;
    for (const auto& [name, value] : member) map.put(name, Node::string(value));
    return map;
  };
  return {read, write};
}

/// 90, or "71-75".
Range to_steps(const Node& node) {
  const std::vector<std::string_view> ends = split(node.text, '-');
  const auto step = [](std::string_view text) {
    return to_count(Node::plain(trimmed(std::string(text))), 1);
  };
  if (ends.size() > 2 || ends.front().empty() || step(ends.back()) < step(ends.front()))
    throw InputError(R"(expected steps from 1 and rising ranges, such as ["71-75", 90])");
  return {step(ends.front()), step(ends.back()) + 1};
}

Field step_ranges(std::vector<Range>& member) {
  return {[&member](const Node& node) {
    for (const Node& item : to_items(node)) member.push_back(to_steps(item));
  }};
}

Field command(std::vector<std::string>& member) {
  return {[&member](const Node& node) {
    if (!node.is_list())
      throw InputError("expected a list, such as [cp, -t, /backup]; no shell splits the words");
    for (const Node& word : node.children) member.push_back(to_path(word));
    if (!member.empty() && member[0].empty()) throw InputError("the program's name is empty");
  }};
}

/// The first release took `false` for 1.
Field group_size(int& member) {
  return field(member,
               [](const Node& node) { return says_off(node) ? 1 : to_count(node, 1, kMostRanks); });
}

/// Two keys choose the recomputation, and the more thorough one wins.
Field recompute_layer(Recompute& member) {
  const auto read = [&member](const Node& node) {
    if (to_flag(node)) member = Recompute::full;
  };
  return {read, [&member] { return node_of(member == Recompute::full); }};
}

Field recompute_granularity(Recompute& member) {
  const auto read = [&member](const Node& node) {
    member =
        std::max(member, static_cast<Recompute>(to_choice(node, {"none", "selective", "full"})));
  };
  const auto write = [&member] {
    return member == Recompute::selective ? Node::plain("selective") : Node{};
  };
  return {read, write};
}

Keys general_keys(Config& config) {
  GeneralConfig& general = config.general;
  Keys keys = {
      {"general.seed", seed(general.seed), "Seeds the initial weights."},
      {"general.time_limit_seconds", number(general.time_limit_seconds, Bounds::positive),
       "Save and exit with status 75 before this much wall time has passed.", "from SLURM"},
      {"general.kill_switch_path", path(general.kill_switch_path),
       "Save and exit with status 0 once this file exists."},
      {"general.stall_timeout_seconds", number(general.stall_timeout_seconds, Bounds::positive),
       "End the job if a rank waits this long for another rank or for a checkpoint's disk."},
      {"general.deterministic", unstored(flag(general.deterministic)),
       "`false` allows faster attention on a GPU, whose last bits change from run to run.",
       "`true`"},
      {"logging.iteration_step_info_interval", count(general.log_interval, 1),
       "Steps between lines of the log."},
      {"logging.layer_statistics_interval", unstored(count(general.layer_statistics_interval, 0)),
       "Steps between records of each layer's gradient and weight norm; 0 for never.",
       "that of nanotron's `metrics_logging`, or `0`"},
      {"tokenizer.tokenizer_name_or_path", path(config.tokenizer),
       "`bytes`, a tokenizer.json, its folder, or a name in the local Hugging Face cache.",
       "that of the initial weights, or `bytes`"},
  };
  add_ignored(keys, "general.",
              {"project", "run", "step", "consumed_train_samples", "benchmark_csv_path",
               "ignore_sanity_checks"});
  add_ignored(keys, "logging.", {"log_level", "log_level_replica"});
  add_ignored(keys, "tokenizer.", {"tokenizer_revision", "tokenizer_max_length"});
  add_ignored(keys, "", {"lighteval", "s3_upload"});
  return keys;
}

Keys checkpoint_keys(CheckpointConfig& checkpoints) {
  const Field checked_flag = {[](const Node& node) { to_flag(node); }};
  Keys keys = {
      {"checkpoints.checkpoints_path", path(checkpoints.path),
       "The run's folder, for checkpoints and metrics. A job continues from what it holds."},
      {"checkpoints.checkpoint_interval", count(checkpoints.interval, 1), "Steps between saves."},
      {"checkpoints.resume_checkpoint_path", path(checkpoints.resume_path),
       "A checkpoint or another run's folder to start from, if this run has no checkpoint yet."},
      {"checkpoints.save_initial_state", flag(checkpoints.save_initial_state),
       "Also save the state that a new run starts from."},
      {"checkpoints.save_final_state", checked_flag,
       "The last step is always saved; `false` only prints a note.", "`true`"},
      {"checkpoints.load_optimizer", flag(checkpoints.load_optimizer),
       "Take Adam's moments from `resume_checkpoint_path`."},
      {"checkpoints.load_lr_scheduler", flag(checkpoints.load_lr_scheduler),
       "Take the step and the data position from `resume_checkpoint_path`."},
      {"checkpoints.keep_last", count(checkpoints.keep_last, 0),
       "Keep only this many of the newest checkpoints; 0 keeps all."},
      {"checkpoints.keep_every", count(checkpoints.keep_every, 0),
       "Also keep those whose step is a multiple of this."},
      {"checkpoints.keep_steps",
       unstored(list(checkpoints.keep_steps, [](const Node& node) { return to_count(node, 0); })),
       "Save these steps, and never remove their checkpoints.", "none"},
      {"checkpoints.after_save", command(checkpoints.after_save),
       "A program and its arguments, as a list. It runs for each checkpoint, whose path is added.",
       "none"},
      {"checkpoints.save_seconds", unstored(number(checkpoints.save_seconds, Bounds::positive)),
       "The time that the time limit reserves for one save.", "measured"},
      {"checkpoints.async_save", flag(checkpoints.async_save),
       "Write in the background, from a copy in host memory."},
      {"checkpoints.mpi_hints", hints(checkpoints.mpi_hints),
       "MPI-IO hints for checkpoints, such as `{striping_factor: 16}`."},
      // It describes a machine and not a run, and a file without it opens in every release.
      {"checkpoints.io",
       unstored(choice(checkpoints.io, {{"auto", CheckpointIo::automatic},
                                        {"mpio", CheckpointIo::mpio},
                                        {"direct", CheckpointIo::direct}})),
       "`mpio` moves tensors through parallel HDF5, `direct` by pwrite and pread. `auto` takes "
       "`mpio` for several ranks, where it works.",
       "`auto`"},
  };
  add_ignored(keys, "checkpoints.", {"checkpoints_path_is_shared_file_system"});
  return keys;
}

Keys parallelism_keys(ParallelConfig& grid) {
  Keys keys = {
      {"parallelism.tp", count(grid.tp, 1, kMostRanks), "Tensor-parallel ranks; `--tp` overrides."},
      {"parallelism.context_parallel_size", unstored(group_size(grid.cp)),
       "Ranks that share each sequence; `--cp` overrides.", "`1`"},
      {"parallelism.expert_parallel_size", unstored(group_size(grid.ep)),
       "Replicas among which a layer's experts are divided; `--ep` overrides.", "`1`"},
      {"parallelism.pp", count(grid.pp, 1, kMostRanks), "Pipeline stages; `--pp` overrides."},
      {"parallelism.dp", count(grid.dp, 1, kMostRanks),
       "Only a factor of the default `global_batch_size`. A job has ranks / (tp x cp x pp) "
       "replicas."},
      {"parallelism.pp_engine",
       choice(grid.engine, {{"1f1b", PipelineEngine::one_forward_one_backward},
                            {"afab", PipelineEngine::all_forward_all_backward}}),
       "The pipeline schedule: `1f1b`, or `afab` (GPipe: all forward, then all backward)."},
      {"parallelism.pp_virtual_stages", count(grid.virtual_stages, 1, kMostRanks),
       "Chunks of layers on each pipeline stage; above 1, the schedule is interleaved."},
      {"parallelism.tp_mode",
       choice(grid.sequence_parallel, {{"ALL_REDUCE", false}, {"REDUCE_SCATTER", true}}),
       "`REDUCE_SCATTER` turns sequence parallelism on."},
      {"parallelism.tp_overlap", unstored(flag(grid.tp_overlap)),
       "Overlap TP's communication with the matrix products in the forward pass too.", "`false`"},
      {"parallelism.recompute_layer", recompute_layer(grid.recompute),
       "Activation checkpointing: keep only each layer's input, and recompute the rest."},
      {"parallelism.recompute_granularity", recompute_granularity(grid.recompute),
       "`full` is the same as `recompute_layer`; `selective` recomputes only norms and SwiGLU."},
      {"parallelism.exact", flag(grid.exact), "Compute the same bits on every grid."},
      {"parallelism.exact_max_tp", count(grid.exact_max_tp, 1, kMostRanks),
       "The largest tp that an exact run will ever use.", "the KV heads, at most 8"},
      // A checkpoint has these two as attributes, so that its config opens in every release.
      {"parallelism.exact_max_cp", unstored(count(grid.exact_max_cp, 1, kMostRanks)),
       "The largest cp that an exact run will ever use.",
       "the checkpoint's, or `context_parallel_size`"},
      {"parallelism.exact_accumulation", unstored(count(grid.exact_accumulation, 1, kMostRanks)),
       "Exact mode sums this many consecutive micro-batches first. It is cheapest with the number "
       "that a replica has in a step.",
       "`1`"},
  };
  add_ignored(keys, "parallelism.",
              {"tp_linear_async_communication", "tp_recompute_allgather", "moe_layer_recompute"});
  return keys;
}

Keys initial_model_keys(Config& config) {
  Keys keys = {
      {"model.dtype",
       choice(config.dtype, {{"bfloat16", DType::bf16},
                             {"bf16", DType::bf16},
                             {"float32", DType::f32},
                             {"fp32", DType::f32}}),
       "The compute type on a GPU: `bfloat16` or `float32`. The CPU computes in float32."},
      {"model.init_method.std", number(config.init.deviation, Bounds::not_negative),
       "The standard deviation of random initial weights."},
      {"model.init_method.scaling_method",
       choice(config.init.scale_by_layers, {{"NUM_LAYERS", true}, {"NONE", false}}),
       "`NUM_LAYERS` divides `std` by sqrt(2 x layers) for o_proj and down_proj; `NONE` does not."},
      {"model.init_method.path", path(config.init.path),
       "Weights to start from: an anygrid or nanotron checkpoint, or a Hugging Face model."},
      refused("model.init_method.use_mup", "muP is not supported; give init_method.std instead"),
      {.name = "model.model_config", .field = deferred(), .use = Key::Use::internal},
  };
  add_ignored(keys, "model.", {"make_vocab_size_divisible_by", "ddp_bucket_cap_mb"});
  return keys;
}

Keys tokens_keys(TokensConfig& tokens) {
  Keys keys = {
      {"tokens.sequence_length", count(tokens.sequence_length, 1, kMostInt), "Tokens in a sample.",
       kRequired},
      {"tokens.train_steps", count(tokens.train_steps, 1), "The run's last step.", kRequired},
      {"tokens.micro_batch_size", count(tokens.micro_batch_size, 1, kMostInt),
       "Samples that a replica computes at once.", kRequired},
      {"tokens.batch_accumulation_per_replica", count(tokens.accumulation, 1, kMostInt),
       "Only a factor of the default `global_batch_size`."},
      {"tokens.global_batch_size", count(tokens.global_batch_size, 1, kMostInt),
       "Samples in a step, on any grid.", "micro-batch x accumulation x dp, as in the file"},
      {.name = "tokens.global_batch_size_is_explicit",
       .field = flag(tokens.global_batch_given),
       .use = Key::Use::internal},
      {"tokens.val_check_interval", count_or_none(tokens.validation_interval),
       "Steps between validations; 0 or -1 for never."},
      {"tokens.limit_val_batches", count_or_none(tokens.validation_batches),
       "Global batches in a validation; 0 for all."},
      {"tokens.skip_steps", step_ranges(tokens.skip_steps),
       R"(Steps that use up their samples without training, such as `["71-75", 90]`.)", "none"},
  };
  add_ignored(keys, "tokens.", {"limit_test_batches"});
  return keys;
}

Keys optimizer_keys(OptimizerConfig& optimizer) {
  const auto adam = [](const std::string& name, Field member, const char* meaning) {
    return Key{.name = "optimizer." + name,
               .field = std::move(member),
               .meaning = meaning,
               .alias = "optimizer.optimizer_factory." + name};
  };
  Keys keys = {
      adam("adam_beta1", number(optimizer.beta1, Bounds::below_one), "AdamW's first beta."),
      adam("adam_beta2", number(optimizer.beta2, Bounds::below_one), "AdamW's second beta."),
      adam("adam_eps", number(optimizer.epsilon, Bounds::positive), "AdamW's epsilon."),
      {"optimizer.weight_decay", number(optimizer.weight_decay, Bounds::not_negative),
       "Decoupled decay of every parameter, norms and embeddings included."},
      {"optimizer.weight_decay_exclude_named_params",
       list(optimizer.decay_exclusions, to_decay_pattern),
       "Regular expressions for nanotron's names of parameters that do not decay."},
      {"optimizer.clip_grad", number(optimizer.clip, Bounds::positive),
       "The largest global gradient norm; null for no clipping."},
      {"optimizer.skip_above_grad_norm",
       unstored(number(optimizer.skip_above_grad_norm, Bounds::positive)),
       "Skip the update of a step whose gradient norm is larger, or not finite.", "none"},
      {"optimizer.zero_stage", count(optimizer.zero_stage, 0, 3),
       "ZeRO: 1 shards the optimizer state over the replicas, 2 also gradients, 3 also weights."},
      {"optimizer.accumulate_grad_in_fp32",
       {[](const Node& node) { to_flag(node); }},
       "Master weights, gradient sums and moments are always float32; `false` only prints a note.",
       "`true`"},
      refused("optimizer.optimizer_factory.name", "the only optimizer is adamW", "adamw"),
  };
  add_ignored(keys, "optimizer.", {"torch_adam_is_fused", "optimizer_factory.torch_adam_is_fused"});
  return keys;
}

Keys rate_keys(RateSchedule& rate) {
  using Warmup = RateSchedule::Warmup;
  using Decay = RateSchedule::Decay;
  return {
      {kRatePrefix + "learning_rate", number(rate.peak, Bounds::not_negative), "The peak rate."},
      {kRatePrefix + "lr_warmup_steps", count(rate.warmup_steps, 0), "Steps before the peak."},
      {kRatePrefix + "lr_warmup_style",
       choice(rate.warmup, {{"linear", Warmup::linear}, {"constant", Warmup::constant}}),
       "`linear`, which gives the first update a rate of 0, or `constant`."},
      {kRatePrefix + "lr_decay_starting_step", count(rate.decay_start, 0),
       "The peak rate is held until this step.", "the warm-up steps"},
      {kRatePrefix + "lr_decay_steps", count(rate.decay_steps, 0), "The length of the decay.",
       "train steps - warm-up steps"},
      {kRatePrefix + "lr_decay_style",
       choice(rate.decay, {{"linear", Decay::linear},
                           {"cosine", Decay::cosine},
                           {"1-sqrt", Decay::one_minus_sqrt}}),
       "`linear`, `cosine` or `1-sqrt`."},
      {kRatePrefix + "min_decay_lr", number(rate.minimum, Bounds::not_negative),
       "The rate after the decay.", "the peak rate"},
  };
}

}  // namespace

Keys run_keys(Config& config) {
  Keys keys;
  for (const Keys& part : {general_keys(config), checkpoint_keys(config.checkpoints),
                           parallelism_keys(config.parallelism), initial_model_keys(config),
                           tokens_keys(config.tokens), optimizer_keys(config.optimizer),
                           rate_keys(config.optimizer.rate)}) {
    keys.insert(keys.end(), part.begin(), part.end());
  }
  for (const char* name :
       {"data", "data_stages", "validation.dataset", "profiler", "metrics_logging"}) {
    keys.push_back({.name = name, .field = deferred(), .use = Key::Use::internal});
  }
  return keys;
}

}  // namespace anygrid::config
