#pragma once

#include <functional>
#include <string>
#include <vector>

#include "anygrid/config/config.hpp"
#include "anygrid/core/findings.hpp"

namespace anygrid {

struct ConfigText {
  std::string name;  ///< For messages.
  std::string text;
};

/// Reads a file or a pipe. Throws InputError if it is unreadable or far too large for a config.
ConfigText read_config_file(const std::string& path);

/// The architecture of the weights at a path; throws if there are none.
using ModelLookup = std::function<ModelConfig(const std::string& path)>;

struct ParsedConfig {
  Config config;
  /// Whether the model, the batch and the parallelism can be used to size a job, whatever other
  /// problems were found.
  bool sizes_known = false;
};

/// nanotron's YAML, then each `key.path=YAML_VALUE` of `overrides`, as one validated Config. Bad
/// input is never thrown: all of it is added to `findings`. Only `lookup` touches the file system:
/// for `init_method.path` and, if that is gone, for `checkpoints_path`.
ParsedConfig parse_config(const ConfigText& file, const std::vector<std::string>& overrides,
                          const ModelLookup& lookup, Findings& findings);

/// A map of `model_config`'s keys alone. Throws one InputError with all problems.
ModelConfig parse_model_config(const ConfigText& file);

/// The resolved config, as checkpoints store it.
std::string to_yaml(const Config& config);

/// What an imported model stores: the architecture, and the model's tokenizer or this other one.
std::string to_yaml(const ModelConfig& model, const std::string& other_tokenizer = "");

/// Reads back either kind of `to_yaml`; after the second, `stages` is empty and `tokens` is zero.
/// Throws RunError, since a stored config that does not parse is damage.
Config parse_saved_config(const std::string& text);

struct ConfigChange {
  std::string key;  ///< As in the YAML: "optimizer.weight_decay", "data_stages.0.data.seed".
  std::string old_value;
  std::string new_value;
};

/// Every resolved key that differs. The architecture's keys start with "model.model_config.".
std::vector<ConfigChange> compare(const Config& before, const Config& after);

/// The differences that make two models compute different functions of the same weights. Token
/// ids, `max_position_embeddings` and the family's name are not among them.
std::vector<ConfigChange> compare_mathematics(const ModelConfig& before, const ModelConfig& after);

/// Every key with its default and meaning, for --help.
std::string config_help();

/// The same as Markdown tables, for docs/config.md.
std::string config_reference();

}  // namespace anygrid
