// The keys of `data`, `data_stages` and `validation`.
#include <algorithm>

#include "core/strings.hpp"
#include "keys.hpp"

namespace anygrid::config {
namespace {

struct DatasetDraft {
  DatasetConfig dataset;
  std::vector<std::string> read_paths;
  std::optional<Index> vocabulary;
  bool return_positions = true;
  bool shuffle_files = false;
  bool old_loader = false;
};

std::string to_data_path(const Node& node) {
  std::string name = to_path(node);
  if (name.empty()) throw InputError("a path must not be empty");
  return name;
}

/// One path, a list, or a map from each path to a number.
Field data_paths(DatasetConfig& dataset, DatasetConfig::Kind kind) {
  const bool is_text = kind == DatasetConfig::Kind::text;
  const auto read = [&dataset, kind, is_text](const Node& node) {
    dataset.kind = kind;
    dataset.paths.clear();
    dataset.names.clear();
    for (const Node& item : node.is_map() ? node.children : to_items(node)) {
      const Node name = node.is_map() ? Node::string(item.key) : item;
      dataset.paths.push_back(to_data_path(name));
      dataset.names.push_back(to_text(name));
      if (!node.is_map()) continue;
      (is_text ? dataset.fractions : dataset.weights)
          .push_back(to_number(item, is_text ? Bounds::fraction : Bounds::not_negative));
    }
    if (dataset.paths.empty()) throw InputError("give at least one path");
  };
  const auto write = [&dataset, kind] {
    if (dataset.kind != kind) return Node{};
    if (dataset.fractions.empty()) return node_of(dataset.paths);
    Node map = node_of(dataset.fractions);
    map.kind = Node::Kind::map;
    for (std::size_t i = 0; i < dataset.paths.size(); ++i) map.children[i].key = dataset.paths[i];
    return map;
  };
  return {read, write};
}

/// A name, a list, or names joined by `+`, as the `datasets` library takes them.
Field split_names(std::vector<std::string>& splits) {
  const auto read = [&splits](const Node& node) {
    splits.clear();
    for (const Node& item : to_items(node)) {
      std::string names = to_text(item);
      if (names.find('[') != std::string::npos) {
        throw InputError(
            "slices are not supported; write hf_dataset_or_datasets as {{path: fraction}}");
      }
      std::erase(names, ' ');
      for (const std::string_view name : split(names, '+')) splits.emplace_back(name);
    }
  };
  return {read, [&splits] { return splits.empty() ? Node{} : node_of(splits); }};
}

Keys dataset_keys(DatasetDraft& draft) {
  DatasetConfig& dataset = draft.dataset;
  const auto weight = [](const Node& node) { return to_number(node, Bounds::not_negative); };
  const auto limit = [](const Node& node) {
    return node.is_null() ? kMostCount : to_count(node, 1);
  };
  const auto rows = [](const Node& node) {  // The first release took `false` for none.
    return says_off(node) ? std::nullopt : std::optional(to_count(node, 1));
  };
  const auto width = [](const Node& node) { return to_choice(node, {"2", "4"}) == 0 ? 2 : 4; };
  Keys keys = {
      {"hf_dataset_or_datasets", data_paths(dataset, DatasetConfig::Kind::text),
       "Text, JSON or Parquet: a file, a folder, a list, or a map from path to the fraction to "
       "use."},
      {"text_column_name", text(dataset.text_column),
       "The field or column with a document's text."},
      {"hf_dataset_splits", split_names(dataset.splits),
       "The splits to read from a folder of text, which the names of its files tell. Slices such "
       "as `train[:10%]` are refused.",
       "`train`, or `validation` for validation"},
      {.name = "dataset_folder",
       .field = data_paths(dataset, DatasetConfig::Kind::tokens),
       .meaning = "Token files: a folder, a list to blend, or a map from folder to weight.",
       .alias = "dataset_path"},
      {"dataset_weights", list(dataset.weights, weight), "Each folder's share of the samples.",
       "equal"},
      {"dataset_read_path", unstored(list(draft.read_paths, to_data_path)),
       "Local copies, read in place of the folders.", "none"},
      {"dataset_max_tokens", list(dataset.max_tokens, limit),
       "For each folder, use only this many tokens from its start."},
      {"token_size_in_bytes", field(dataset.token_bytes, width),
       "2 or 4, for bare token files, and `.ds` files without metadata."},
      {"tokenizer_name", unstored(path(dataset.tokenizer)),
       "Used if `tokenizer_name_or_path` is not given, and otherwise compared with it.", "none"},
      {"vocab_size", unstored(count(draft.vocabulary, 1, kMostInt)),
       "Used if the model's `vocab_size` is -1.", "none"},
      {"shuffle", flag(dataset.shuffle),
       "A seeded permutation of the samples, new in each epoch; `false` for file order."},
      {"shuffle_files", unstored(flag(draft.shuffle_files)),
       "Adds nothing to `shuffle`, and is refused without it.", "`false`"},
      {"return_positions", unstored(flag(draft.return_positions)),
       "Has no effect, but `false` is refused together with `_use_doc_masking`.", "`true`"},
      {"use_old_brrr_dataloader", unstored(flag(draft.old_loader)),
       "Data always wraps into a new epoch; `true` only prints a note.", "`false`"},
      {"sft_dataloader", unstored(flag(dataset.has_examples)),
       "The rows are examples for fine-tuning: prompts with completions, or ids with labels.",
       "`false`"},
      {"packing", unstored(flag(dataset.packing)),
       "Whole examples share a sample without seeing each other; `false` gives each its own.",
       "`true`"},
      {"debug_max_samples", unstored(field(dataset.max_examples, rows)),
       "Use only this many examples from the start of each path.", "all"},
  };
  add_ignored(keys, "",
              {"hf_dataset_config_name", "dataset_overwrite_cache",
               "dataset_processing_num_proc_per_process", "skip_in_stream",
               "pad_samples_to_global_batch_size"});
  return keys;
}

Keys data_keys(DataStage& stage, const std::string& prefix) {
  Keys keys = {
      {prefix + "seed", seed(stage.seed), "Seeds the order of the samples."},
      {prefix + "dataset", deferred(), "The keys of `data.dataset`, or null for random tokens.",
       kRequired},
  };
  add_ignored(keys, prefix, {"num_loading_workers"});
  return keys;
}

Keys stage_keys(DataStage& stage, Index& sequence_length) {
  return {
      {"name", text(stage.name), "Names the stage in messages.", "its number"},
      {"start_training_step", count(stage.first_step, 1), "Its first step; one stage starts at 1."},
      {"sequence_length", unstored(count(sequence_length, 1)),
       "Must equal `tokens.sequence_length`.", "none"},
  };
}

void check_lists(Section& section, DatasetDraft& draft) {
  DatasetConfig& dataset = draft.dataset;
  const bool is_text = dataset.kind == DatasetConfig::Kind::text;
  const auto check_length = [&](const std::string& key, std::size_t length) {
    if (!section.has(key) || length == 0) return;
    if (is_text) {
      section.problem(key,
                      "it applies to dataset_folder; run `anygrid tokenize` on the text first");
    } else if (length != dataset.paths.size()) {
      section.problem(key, fmt::format("it has {} for {}; give one for each",
                                       plural(static_cast<Index>(length), "item"),
                                       plural(std::ssize(dataset.paths), "folder")));
    }
  };
  if (section.has("dataset_weights") && !is_text && section.node("dataset_folder")->is_map()) {
    section.problem("dataset_weights", "dataset_folder has weights too; keep one of them");
  }
  check_length("dataset_weights", dataset.weights.size());
  check_length("dataset_read_path", draft.read_paths.size());
  check_length("dataset_max_tokens", dataset.max_tokens.size());
  if (!dataset.weights.empty() && std::ranges::max(dataset.weights) == 0) {
    section.problem("dataset_weights", "at least one weight must be above 0");
  }
  if (draft.read_paths.size() == dataset.paths.size()) dataset.paths = draft.read_paths;
}

void check_fine_tuning(Section& section, const DatasetConfig& dataset) {
  if (section.failed("sft_dataloader")) return;
  if (dataset.has_examples && dataset.kind == DatasetConfig::Kind::tokens) {
    section.problem("sft_dataloader",
                    "examples are rows of hf_dataset_or_datasets; token files take their labels "
                    "from .ds.loss files, without this key");
  }
  if (dataset.has_examples) return;
  constexpr const char* kRemedy =
      "it applies to fine-tuning; set sft_dataloader to true, or remove it";
  if (section.has("packing")) section.problem("packing", kRemedy);
  if (dataset.max_examples) section.problem("debug_max_samples", kRemedy);
}

/// Where nanotron's eras disagree with each other, or we with them.
void state_assumptions(Section& section, const DatasetDraft& draft) {
  const DatasetConfig& dataset = draft.dataset;
  if (section.has("dataset_folder") && dataset.paths.size() > 1 && dataset.weights.empty()) {
    section.note("dataset_weights",
                 "not given, so equal; nanotron before April 2025 weighted folders by size");
  }
  if (draft.shuffle_files && !dataset.shuffle) {
    section.problem("shuffle_files", "files alone cannot be shuffled; set shuffle to true");
  }
  if (draft.old_loader) {
    section.note("use_old_brrr_dataloader", "data wraps into new epochs, but in anygrid's order");
  }
  if (section.has("dataset_folder") && !dataset.splits.empty() &&
      dataset.splits != std::vector<std::string>{"train"}) {
    section.warn("hf_dataset_splits", "it selects only among text files; all token files are read");
  }
}

DatasetConfig read_dataset(Source& source, const std::string& prefix, const Node& node,
                           DataHints& hints) {
  if (node.is_null()) return {};
  DatasetDraft draft;
  Section section(source, prefix, dataset_keys(draft), &node);
  if (section.has("hf_dataset_or_datasets") && section.has("dataset_folder")) {
    section.problem("dataset_folder", "hf_dataset_or_datasets is given too; set one to null");
  } else if (!section.has("hf_dataset_or_datasets") && !section.failed("hf_dataset_or")) {
    section.require("dataset_folder",
                    "a folder of token files, or hf_dataset_or_datasets for text");
  }
  const bool has_paths = section.has("dataset_folder") != section.has("hf_dataset_or_datasets");
  if (has_paths && !section.failed("dataset_folder") && !section.failed("hf_dataset_or")) {
    check_lists(section, draft);
    check_fine_tuning(section, draft.dataset);
    state_assumptions(section, draft);
  }
  if (hints.tokenizer.empty()) hints.tokenizer = draft.dataset.tokenizer;
  draft.dataset.shuffle_given = section.has("shuffle");
  hints.vocabulary = std::max(hints.vocabulary, draft.vocabulary);
  hints.has_text |= section.has("hf_dataset_or_datasets");
  hints.has_token_files |= section.has("dataset_folder");
  hints.shuffles_by_default |=
      section.has("dataset_folder") && !section.has("shuffle") && prefix.starts_with("data");
  hints.without_positions |= !draft.return_positions;
  // Lists that disagree must not reach the checks of the files.
  return section.failed() ? DatasetConfig{} : draft.dataset;
}

/// `inner` leads from the section's top to its `seed` and `dataset`.
void read_stage_dataset(Source& source, Section& section, const std::string& prefix,
                        const std::string& inner, DataStage& stage, DataHints& hints) {
  if (const Node* dataset = section.node(inner + "dataset")) {
    stage.dataset = read_dataset(source, prefix + inner + "dataset.", *dataset, hints);
    if (dataset->is_null()) section.note(inner + "dataset", "null, so the tokens are random");
  } else {
    section.require(inner + "dataset", "one, or null for random tokens");
  }
}

DataStage read_stage(Source& source, const Node& node, const Config& config, DataHints& hints) {
  const std::string prefix = fmt::format("data_stages.{}.", config.stages.size());
  DataStage stage{.name = fmt::format("stage {}", config.stages.size() + 1)};
  Index length = config.tokens.sequence_length;
  Keys keys = stage_keys(stage, length);
  for (Key& key : data_keys(stage, "data.")) keys.push_back(std::move(key));
  Section section(source, prefix, keys, &node);
  read_stage_dataset(source, section, prefix, "data.", stage, hints);
  if (source.is_stored) return stage;
  if (length != config.tokens.sequence_length) {
    section.problem("sequence_length", fmt::format("it must equal tokens.sequence_length, {}",
                                                   config.tokens.sequence_length));
  }
  for (const DataStage& other : config.stages) {
    if (other.name == stage.name) section.problem("name", "another stage has the same name");
    if (other.first_step == stage.first_step && !section.failed("start_training_step")) {
      section.problem("start_training_step",
                      fmt::format("stage {} also starts at step {}; give each its own",
                                  excerpt(Node::string(other.name)), other.first_step));
    }
  }
  return stage;
}

void read_stages(Source& source, Section& run, Config& config, DataHints& hints) {
  constexpr std::size_t kMostStages = 1000;
  const Node& list = *run.node("data_stages");
  if (!list.is_list() || list.children.empty() || list.children.size() > kMostStages) {
    run.problem("data_stages", "expected a list of 1 to 1000 stages, each starting with \"- \"");
    return;
  }
  for (const Node& item : list.children) {
    config.stages.push_back(read_stage(source, item, config, hints));
  }
  std::ranges::stable_sort(config.stages, {}, &DataStage::first_step);
  if (config.stages.front().first_step != 1) {
    run.problem("data_stages",
                fmt::format("the earliest start_training_step is {}; one stage must start at 1",
                            std::exchange(config.stages.front().first_step, 1)));
  }
}

}  // namespace

DataHints read_data(Source& source, Section& run, Config& config) {
  DataHints hints;
  if (run.has("data") && run.has("data_stages")) {
    run.problem("data",
                "data_stages is given too; keep one. To change a stage, set data_stages.0.data...");
  }
  if (run.has("data_stages")) {
    read_stages(source, run, config, hints);
  } else if (run.has("data")) {
    DataStage& stage = config.stages.emplace_back(DataStage{.name = "stage 1"});
    Section section(source, "data.", data_keys(stage, ""), run.node("data"));
    read_stage_dataset(source, section, "data.", "", stage, hints);
  } else if (!source.is_stored) {
    run.require("data", "data.dataset, or a list of data_stages");
  }
  if (config.stages.empty() && !source.is_stored) config.stages.emplace_back();
  if (run.has("validation.dataset")) {
    config.validation =
        read_dataset(source, "validation.dataset.", *run.node("validation.dataset"), hints);
    if (config.validation->kind == DatasetConfig::Kind::random) config.validation.reset();
  }
  return hints;
}

Node write_dataset(const DatasetConfig& dataset) {
  DatasetDraft draft{.dataset = dataset};
  return dataset.kind == DatasetConfig::Kind::random ? Node{} : write_keys(dataset_keys(draft));
}

Node write_stages(const std::vector<DataStage>& stages) {
  Node list{.kind = stages.empty() ? Node::Kind::null : Node::Kind::list};
  for (DataStage stage : stages) {
    Index unused_length = 0;
    Node item = write_keys(stage_keys(stage, unused_length));
    item.put("data", write_keys(data_keys(stage, ""))).put("dataset", write_dataset(stage.dataset));
    list.children.push_back(std::move(item));
  }
  return list;
}

Keys described_data_keys() {
  DataStage stage;
  DatasetDraft draft;
  Index length = 0;
  Keys keys = described(data_keys(stage, ""), "data.");
  for (const Keys& part : {described(dataset_keys(draft), "data.dataset."),
                           described(stage_keys(stage, length), "data_stages.N.")}) {
    keys.insert(keys.end(), part.begin(), part.end());
  }
  keys.push_back(
      {.name = "data_stages.N.data",
       .meaning = "The keys of `data`. A config has either `data_stages` or a top-level `data`.",
       .fallback = kRequired});
  keys.push_back({.name = "validation.dataset",
                  .meaning = "The keys of `data.dataset`; it is read in file order.",
                  .fallback = "none"});
  return keys;
}

}  // namespace anygrid::config
