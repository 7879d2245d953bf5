#include "nanotron_run.hpp"

#include "anygrid/interop/stored_model.hpp"
#include "config/field.hpp"
#include "data/files/paths.hpp"
#include "data/sampling/nanotron_position.hpp"
#include "location.hpp"
#include "model_json.hpp"
#include "nanotron_config.hpp"
#include "torch/torch_file.hpp"

namespace anygrid::interop {
namespace {

using config::Node;

/// Nothing unless it is a plausible count.
std::optional<Index> count_in(const Json& value) {
  if (!value.is_number_unsigned() || value > config::kMostCount) return std::nullopt;
  return value.get<Index>();
}

Index required_count(const Json& holder, const char* key) {
  if (const std::optional<Index> count = count_in(member(holder, key))) return *count;
  throw InputError("{} is {}", key, excerpt(member(holder, key)));
}

/// The `dataset` of each stage, by its first step. Before March 2024 there were no stages.
std::map<Index, Node> datasets_by_step(const Node& run) {
  std::map<Index, Node> datasets;
  for (const Node& stage : yaml_at(run, {"data_stages"}).children) {
    datasets[config::to_count(yaml_at(stage, {"start_training_step"}), 1)] =
        yaml_at(stage, {"data", "dataset"});
  }
  if (datasets.empty()) datasets[1] = yaml_at(run, {"data", "dataset"});
  return datasets;
}

NanotronStage stage_of(Index first_step, const Node& dataset) {
  NanotronStage stage{.first_step = first_step};
  const Node& folders = yaml_at(dataset, {"dataset_folder"});
  const Node& weights = yaml_at(dataset, {"dataset_weights"});
  if (folders.is_null()) return stage;
  for (const Node& folder : folders.is_map() ? folders.children : config::to_items(folders))
    stage.folders.push_back(folders.is_map() ? folder.key : config::to_text(folder));
  for (const Node& weight : (folders.is_map() ? folders : weights).children)
    stage.weights.push_back(config::to_number(weight, config::Bounds::not_negative));
  return stage;
}

/// Only the loader of April 2025 and later reads in file order, and only it counts tokens.
std::string obstacle_to_order(const Node& dataset, const Json& account) {
  const auto is_set = [&](const char* key) {
    return !yaml_at(dataset, {key}).is_null() && config::to_flag(yaml_at(dataset, {key}));
  };
  if (dataset.is_null()) return "its tokens were random";
  if (dataset.find("hf_dataset_or_datasets") != nullptr) return "it shuffled text with PyTorch";
  if (!member(account, "consumed_tokens_per_dataset_folder").is_object())
    return "before April 2025 it shuffled the samples with NumPy";
  if (is_set("shuffle_files")) return "it shuffled the files with NumPy";
  return is_set("use_old_brrr_dataloader") ? "it used its old brrr loader" : "";
}

NanotronData data_of(const Node& run, const Json& metas, const Config& saved, Index step) {
  NanotronData data{.sequence_length = saved.tokens.sequence_length};
  std::map<Index, Node> datasets = datasets_by_step(run);
  std::map<Index, Json> accounts;
  const Json& listed = member(metas, "data_stages");
  for (const Json& account : listed)
    accounts[required_count(account, "start_training_step")] = account;
  // The metadata may know of a stage that was since taken out of the config.
  for (const auto& [first_step, account] : accounts) datasets.try_emplace(first_step);
  Index current_start =
      std::prev(datasets.upper_bound(std::max(step, datasets.begin()->first)))->first;
  const std::optional<Index> last = count_in(member(metas, "last_stage_idx"));
  if (last && listed.is_array() && *last < std::ssize(listed))
    current_start = required_count(listed[*last], "start_training_step");

  for (const auto& [first_step, dataset] : datasets) {
    if (first_step == current_start) data.current = data.stages.size();
    NanotronStage& stage = data.stages.emplace_back(stage_of(first_step, dataset));
    const Json& account = accounts[first_step];
    if (account.is_null()) continue;
    stage.samples = required_count(account, "consumed_train_samples");
    const Json& tokens = member(account, "consumed_tokens_per_dataset_folder");
    for (const auto& [folder, count] : tokens.items())
      stage.tokens[folder] = required_count(tokens, folder.c_str());
  }
  data.obstacle = obstacle_to_order(datasets[current_start], accounts[current_start]);
  return data;
}

std::string position_of(const std::string& folder, const Json& metas, const Config& saved,
                        Index step) {
  if (step == 0) return "";
  try {
    return nanotron_position(data_of(read_nanotron_yaml(folder), metas, saved, step));
  } catch (const InputError& error) {
    return nanotron_position(
        {.obstacle = fmt::format("its account of the data cannot be read ({})", error.what())});
  }
}

/// What anygrid would refuse in config.yaml is no obstacle, since the job brings its own config.
Config read_saved_config(const std::string& folder, const NanotronConfig& trained) {
  const std::string path = folder + "/config.yaml";
  if (!is_file(path)) throw missing_from_step(path);
  Findings findings;
  Config saved = parse_config_from(trained.origin, read_config_file(path), {}, {}, findings).config;
  saved.model = trained.model;
  if (saved.tokens.global_batch_size == 0 || saved.tokens.sequence_length == 0) {
    throw InputError("{} does not give the run's batch; copy the checkpoint again ({})", path,
                     findings.problems.empty() ? "" : findings.problems.front());
  }
  try {
    return parse_saved_config(to_yaml(saved));
  } catch (const RunError&) {
    return {.parallelism = {saved.parallelism.tp, saved.parallelism.dp, saved.parallelism.pp},
            .model = saved.model,
            .tokens = saved.tokens,
            .tokenizer = saved.tokenizer};
  }
}

/// Newer versions of nanotron move the schedule one step further each time they resume.
void compare_schedule(const std::string& folder, Index step, Findings& findings) {
  std::optional<double> epoch;
  Findings().attempt([&] {
    for (const std::string& path : list_folder(folder + "/lr_scheduler")) {
      if (!epoch && path.ends_with(".pt")) epoch = TorchFile(path).root()["last_epoch"].number();
    }
  });
  if (!epoch || *epoch == static_cast<double>(step)) return;
  findings.warnings.push_back(fmt::format(
      "{}: nanotron's learning-rate schedule stood at step {}, but the run at step {}; anygrid's "
      "schedule follows the run's step",
      folder, *epoch, step));
}

}  // namespace

CheckpointHeader read_nanotron_run(const std::string& folder, Findings& findings) {
  Findings said_with_the_weights;
  const NanotronConfig trained = read_nanotron_config(folder, said_with_the_weights);
  Config saved = read_saved_config(folder, trained);
  if (saved.tokenizer.empty()) saved.tokenizer = find_tokenizer({folder, true});
  const std::string path = folder + "/checkpoint_metadata.json";
  if (!is_file(path)) throw missing_from_step(path);
  const Json metas = member(parse_json_object(read_text_file(path, kMostJsonBytes), path), "metas");

  CheckpointHeader header{
      .config = trained.origin.comment() + to_yaml(saved),
      .files = tokenizer_files(find_tokenizer({folder, true})),
      .grid = {saved.parallelism.tp, saved.parallelism.dp, saved.parallelism.pp},
      .has_optimizer = true};
  try {
    header.progress = {required_count(metas, "last_train_step"),
                       required_count(metas, "consumed_train_samples")};
  } catch (const InputError& error) {
    throw InputError("{}: metas.{}; copy the checkpoint again", path, error.what());
  }
  header.data_position = position_of(folder, metas, saved, header.progress.step);
  compare_schedule(folder, header.progress.step, findings);
  return header;
}

CheckpointHeader describe_nanotron_weights(const std::string& folder) {
  Findings said_with_the_weights;
  const NanotronConfig trained = read_nanotron_config(folder, said_with_the_weights);
  const std::string tokenizer = find_tokenizer({folder, true});
  return {.config = trained.origin.comment() + to_yaml(trained.model, tokenizer),
          .files = tokenizer_files(tokenizer)};
}

}  // namespace anygrid::interop
