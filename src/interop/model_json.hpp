#pragma once

#include <string>

#include "anygrid/config/model_config.hpp"
#include "anygrid/core/findings.hpp"
#include "anygrid/core/tensor.hpp"
#include "core/json.hpp"

/// The config.json in which transformers describes a model.
namespace anygrid::interop {

inline constexpr Index kMostJsonBytes = Index{64} << 20;

Json read_config_json(const std::string& path, Findings& findings);

/// The model that a config.json of transformers 4 or 5 describes; `path` names it in messages.
ModelConfig parse_hugging_face_config(const Json& file, const std::string& path,
                                      Findings& findings);

/// The same for a folder, whose tensors may untie the head. It need not hold any.
ModelConfig read_hugging_face_model(const std::string& folder, Findings& findings);

/// The model as one of transformers' classes can hold it: perhaps in another family, and with
/// biases or a shared expert that it lacks, which are then zero. Throws InputError if no class can.
ModelConfig exportable(const ModelConfig& model, bool may_be_qwen2);

/// The config.json of an exportable model, for transformers 4 and 5 alike, without the tokens' ids.
Json hugging_face_config(const ModelConfig& model, DType dtype);

}  // namespace anygrid::interop
