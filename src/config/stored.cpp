// The resolved config, as checkpoints store it and as restarts compare it.
#include <algorithm>
#include <cmath>

#include "keys.hpp"

namespace anygrid {
namespace config {
namespace {

Node write_config(Config config) {
  Node tree = write_keys(run_keys(config));
  tree.put_path("model.model_config", write_model(config.model, config.loss));
  tree.put("data_stages", write_stages(config.stages));
  if (config.validation) tree.put_path("validation.dataset", write_dataset(*config.validation));
  // A size of 0 means that there is none, as in a model that was never trained here.
  for (const char* size :
       {"sequence_length", "train_steps", "micro_batch_size", "global_batch_size"}) {
    if (tree.find("tokens")->find(size)->text == "0") {
      tree.put_path(std::string("tokens.") + size, {});
    }
  }
  return tree;
}

void add_changes(std::vector<ConfigChange>& changes, const std::string& key, const Node& before,
                 const Node& after) {
  const auto inside = [&](const std::string& name) {
    return key.empty() ? name : key + "." + name;
  };
  const bool keys_are_data = key.ends_with("mpi_hints") || key.ends_with("hf_dataset_or_datasets");
  if (before.is_map() && after.is_map() && !keys_are_data) {
    const Node absent;
    for (const Node& entry : before.children) {
      const Node* other = after.find(entry.key);
      add_changes(changes, inside(entry.key), entry, other != nullptr ? *other : absent);
    }
    for (const Node& entry : after.children) {
      if (before.find(entry.key) == nullptr) add_changes(changes, inside(entry.key), absent, entry);
    }
  } else if (key == "data_stages") {
    const auto item = [](const Node& list, std::size_t index) {
      return index < list.children.size() ? list.children[index] : Node{};
    };
    for (std::size_t i = 0; i < std::max(before.children.size(), after.children.size()); ++i) {
      add_changes(changes, inside(std::to_string(i)), item(before, i), item(after, i));
    }
  } else if (flow_yaml(before) != flow_yaml(after)) {
    changes.push_back({key, flow_yaml(before), flow_yaml(after)});
  }
}

}  // namespace
}  // namespace config

std::string to_yaml(const Config& config) {
  return config::block_yaml(config::write_config(config));
}

std::string to_yaml(const ModelConfig& model, const std::string& other_tokenizer) {
  const std::string& tokenizer = other_tokenizer.empty() ? model.tokenizer : other_tokenizer;
  config::Node tree;
  tree.put_path("model.model_config", config::write_model(model, {}));
  tree.put_path("tokenizer.tokenizer_name_or_path", config::node_of(tokenizer));
  return config::block_yaml(tree);
}

Config parse_saved_config(const std::string& text) {
  Config config;
  Findings findings;
  findings.attempt([&] {
    config::Source source{.name = "/config", .findings = findings, .is_stored = true};
    const config::Node root = config::parse_yaml({source.name, text}, findings);
    config::Section run(source, "", config::run_keys(config), &root);
    config::read_data(source, run, config);
    config::read_model(source, config::kModelPrefix, run.node("model.model_config"), {}, config);
  });
  if (!findings.problems.empty()) {
    throw RunError("the stored config is damaged, or from a newer anygrid: {}",
                   findings.problems.front());
  }
  config.model.tokenizer = config.tokenizer;
  return config;
}

std::vector<ConfigChange> compare(const Config& before, const Config& after) {
  std::vector<ConfigChange> changes;
  config::add_changes(changes, "", config::write_config(before), config::write_config(after));
  std::erase_if(changes, [](const ConfigChange& change) {
    return change.key == "tokens.global_batch_size_is_explicit";
  });
  return changes;
}

std::vector<ConfigChange> compare_mathematics(const ModelConfig& before, const ModelConfig& after) {
  // YaRN's factor comes from a logarithm, whose last digit depends on the program that took it.
  ModelConfig aligned = after;
  const double factor = before.rope_scaling.attention_factor;
  if (std::abs(aligned.rope_scaling.attention_factor - factor) < 1e-14 * factor)
    aligned.rope_scaling.attention_factor = factor;
  std::vector<ConfigChange> changes;
  config::add_changes(changes, "model.model_config", config::write_model(before, {}),
                      config::write_model(aligned, {}));
  std::erase_if(changes, [](const ConfigChange& change) {
    const std::string key = change.key.substr(config::kModelPrefix.size());
    return key.ends_with("_token_id") || key == "max_position_embeddings" || key == "model_type" ||
           key == "router_aux_loss_coef";
  });
  return changes;
}

}  // namespace anygrid
