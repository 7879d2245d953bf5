#pragma once

#include <string>

#include "anygrid/backend/backend.hpp"
#include "anygrid/config/model_config.hpp"
#include "anygrid/core/findings.hpp"
#include "anygrid/layout/state.hpp"

/// Weights that another program wrote: a Hugging Face folder, the name of a model in the local
/// Hugging Face cache, or a nanotron checkpoint. Nothing here communicates, so on many ranks wrap
/// these calls in `agree`.
namespace anygrid {

/// False for anygrid's own checkpoints, and for paths that hold nothing.
bool is_foreign_model(const std::string& path);

/// The architecture of a foreign model, or of an anygrid checkpoint (a file, or a folder meaning
/// its newest): the ModelLookup of `parse_config`.
ModelConfig read_model_config(const std::string& path);

/// Reads only the files' headers, and throws unless they hold every parameter of `model` in its
/// shape, and nothing that the model would leave out. Returns what was assumed or dropped, as
/// notes and warnings.
Findings check_foreign_weights(const std::string& path, const ModelConfig& model);

/// Fills the weights of every piece of this rank's shards, through a buffer of a few MiB. Refuses
/// values that are not finite.
void load_foreign_weights(const std::string& path, const Layout& layout, const RankState& state,
                          Backend& backend);

}  // namespace anygrid
