#pragma once

#include "keys.hpp"

/// The keys of `model_config` that make a mixture of experts: transformers', and nanotron's.
namespace anygrid::config {

/// The experts while they are read: some keys only combine into their members.
struct ExpertsDraft {
  static constexpr Index kEveryLayer = -1;

  ExpertsConfig experts;
  Index sparse_step = 1;
  std::vector<Index> listed_layers = {kEveryLayer};  ///< By `moe_config`.
  bool has_moe_config = false;
};

Keys expert_keys(ExpertsDraft& draft);

/// Comes before the keys beside it, which may then change its values. `model_config` may be null.
/// Returns whether it is sound.
bool read_moe_config(Source& source, const std::string& prefix, const Node* model_config,
                     ExpertsDraft& draft);

/// Completes `model.experts`, once the other sizes and the family are known. With `has_weights`,
/// the draft began as those weights' experts.
void resolve_experts(Section& section, const ExpertsDraft& draft, bool has_weights,
                     ModelConfig& model);

}  // namespace anygrid::config
