#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "anygrid/config/model_config.hpp"
#include "anygrid/core/tensor.hpp"

namespace anygrid {

struct GeneralConfig {
  std::uint64_t seed = 42;
  std::optional<double> time_limit_seconds;
  std::string kill_switch_path;
  double stall_timeout_seconds = 1800;  ///< How long a rank waits for another.
  Index log_interval = 1;
  bool deterministic = true;  ///< False allows kernels whose bits change from run to run.

  Index layer_statistics_interval = 0;  ///< 0: never.
};

/// How tensors reach a checkpoint file: through parallel HDF5, or by pwrite and pread.
enum class CheckpointIo { automatic, mpio, direct };

struct CheckpointConfig {
  std::string path = "checkpoints";
  std::string resume_path;
  Index interval = 1000;
  bool save_initial_state = false;
  bool load_optimizer = true;
  bool load_lr_scheduler = true;
  Index keep_last = 0;  ///< 0 keeps all.
  Index keep_every = 0;
  bool async_save = true;
  std::map<std::string, std::string> mpi_hints;
  CheckpointIo io = CheckpointIo::automatic;
  std::vector<Index> keep_steps = {};
  std::vector<std::string> after_save = {};  ///< A program and its arguments.
  std::optional<double> save_seconds = {};
};

enum class PipelineEngine { one_forward_one_backward, all_forward_all_backward };
enum class Recompute { none, selective, full };

struct ParallelConfig {
  int tp = 1;
  int dp = 1;  ///< As written in the file: it sets the default batch, not the grid.
  int pp = 1;
  int virtual_stages = 1;
  PipelineEngine engine = PipelineEngine::one_forward_one_backward;
  bool sequence_parallel = false;
  Recompute recompute = Recompute::none;
  bool exact = false;
  std::optional<int> exact_max_tp;
  bool tp_overlap = false;       ///< In the forward pass too.
  Index exact_accumulation = 1;  ///< Micro-batches in a group; see docs/exact.md.
  int cp = 1;
  std::optional<int> exact_max_cp = {};
  int ep = 1;
};

struct InitConfig {
  double deviation = 0.02;
  bool scale_by_layers = true;
  std::string path;  ///< Weights to start from: a checkpoint or a Hugging Face folder.
};

struct LossConfig {
  double z_loss = 0;  ///< The coefficient; 0 when z-loss is off.
  bool document_masking = false;
};

struct TokensConfig {
  Index sequence_length = 0;
  Index train_steps = 0;
  Index micro_batch_size = 0;
  Index accumulation = 1;
  Index global_batch_size = 0;  ///< Always resolved.
  bool global_batch_given = false;
  Index validation_interval = 0;  ///< 0: never.
  Index validation_batches = 0;   ///< 0: all.
  std::vector<Range> skip_steps = {};

  bool skips(Index step) const {
    return std::ranges::any_of(skip_steps, [step](Range steps) { return steps.contains(step); });
  }
};

/// The learning-rate schedule, with every default resolved.
struct RateSchedule {
  enum class Warmup { linear, constant };
  enum class Decay { linear, cosine, one_minus_sqrt };
  double peak = 3e-4;
  double minimum = 3e-4;
  Warmup warmup = Warmup::linear;
  Decay decay = Decay::linear;
  Index warmup_steps = 0;
  Index decay_start = 0;
  Index decay_steps = 0;
};

struct OptimizerConfig {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  std::vector<std::string> decay_exclusions;
  std::optional<double> clip;
  int zero_stage = 0;
  RateSchedule rate;

  /// Whether weight decay applies to the parameter with this Hugging Face name.
  bool decays(const std::string& name) const;

  std::optional<double> skip_above_grad_norm = {};
};

struct DatasetConfig {
  enum class Kind { random, text, tokens };
  Kind kind = Kind::random;
  std::vector<std::string> paths;  ///< Text files or folders; or folders of token files.
  std::vector<double> weights;     ///< tokens: one for each path, or none for equal weights.
  std::vector<double> fractions;   ///< text: the leading share kept of each path, or none for all.
  std::vector<Index> max_tokens;   ///< tokens: a limit for each path, or none.
  std::optional<int> token_bytes;  ///< tokens: for files that do not say.
  std::string text_column = "text";
  bool shuffle = true;
  bool shuffle_given = false;       ///< If not, a run taken over from nanotron keeps to file order.
  std::vector<std::string> splits;  ///< text: `hf_dataset_splits`, or none for the default.
  std::string tokenizer;            ///< The dataset's own `tokenizer_name`, if it has one.
  std::vector<std::string> names;   ///< Each path as written, before `~` and `dataset_read_path`.

  bool has_examples = false;  ///< text: its rows are examples for fine-tuning.
  bool packing = true;
  std::optional<Index> max_examples = {};  ///< Of each path.
};

struct DataStage {
  std::string name;
  Index first_step = 1;
  std::uint64_t seed = 42;
  DatasetConfig dataset;
};

/// Which steps of a job are profiled.
struct ProfilerConfig {
  bool enabled = false;
  Index first_step = 0;  ///< With `last_step`, steps of the run; 0 leaves them to the keys below.
  Index last_step = 0;
  Index skipped_steps = 0;  ///< Of this job, before the profiled ones.
  Index active_steps = 0;
  std::string folder;  ///< For the trace; empty for the run's folder.
};

/// Everything that defines a run, validated. Paths have `~` expanded, and are empty when unset.
struct Config {
  GeneralConfig general;
  CheckpointConfig checkpoints;
  ParallelConfig parallelism;
  ModelConfig model;
  DType dtype = DType::bf16;  ///< The compute type on a GPU.
  InitConfig init;
  LossConfig loss;
  TokensConfig tokens;
  OptimizerConfig optimizer;
  std::string tokenizer;
  std::vector<DataStage> stages;  ///< By first step; the first begins at 1.
  std::optional<DatasetConfig> validation;
  ProfilerConfig profiler;

  /// Whether attention stays within documents: by `loss`, or as fine-tuning packs its examples.
  bool attends_within_documents() const {
    const auto packs = [](const DatasetConfig& data) { return data.has_examples && data.packing; };
    return loss.document_masking || (validation && packs(*validation)) ||
           std::ranges::any_of(stages, packs, &DataStage::dataset);
  }
};

}  // namespace anygrid
