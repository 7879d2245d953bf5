#pragma once

#include <string>

#include "anygrid/config/model_config.hpp"
#include "anygrid/core/findings.hpp"
#include "config/nanotron_origin.hpp"

namespace anygrid::interop {

struct NanotronConfig {
  ModelConfig model;
  bool interleaved = false;  ///< RoPE pairs the rows 2i and 2i + 1 of each head.
  config::NanotronOrigin origin;
};

/// The model that nanotron really trained, from a step's model_config.json and the tensors that
/// outrank it.
NanotronConfig read_nanotron_config(const std::string& folder, Findings& findings);

/// What the files of the embedding and the head show, whatever a config says.
struct StoredVocabulary {
  Index rows = 0;  ///< 0 if there is no embedding.
  Index shards = 1;
  bool has_own_head = false;
};

StoredVocabulary inspect_vocabulary(const std::string& folder);

/// A step's config.yaml.
config::Node read_nanotron_yaml(const std::string& folder);

/// The value at a path of keys, or null.
const config::Node& yaml_at(const config::Node& root, std::initializer_list<const char*> keys);

/// The error for a file that a step's folder lacks.
InputError missing_from_step(const std::string& path);

}  // namespace anygrid::interop
