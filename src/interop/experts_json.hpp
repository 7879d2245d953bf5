#pragma once

#include "anygrid/config/model_config.hpp"
#include "anygrid/core/findings.hpp"
#include "core/json.hpp"

/// How transformers' mixtral, qwen2_moe and qwen3_moe describe and name their experts.
namespace anygrid::interop {

/// Adds to `keys`, which are those of `model_config`. `config` is `file` over its class's defaults.
void restate_experts(const Json& file, const Json& config, const std::string& path, Json& keys,
                     Findings& findings);

/// The experts as the class `model_type` can hold them, if it can. With `widen`, it may have a
/// shared expert that they lack.
std::optional<ExpertsConfig> experts_in(const ExpertsConfig& experts, std::string_view model_type,
                                        bool widen);

void add_expert_keys(Json& json, const ModelConfig& model);

/// Between our names, which are Qwen's, and Mixtral's. Other names stay as they are.
std::string to_mixtral_name(std::string name);
std::string from_mixtral_name(std::string name);

}  // namespace anygrid::interop
