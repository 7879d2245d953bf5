#pragma once

#include "anygrid/train/start.hpp"

namespace anygrid {

/// Why a checkpoint is being read.
enum class Purpose {
  carry_on,  ///< It is in the job's own folder.
  resume,    ///< --resume or resume_checkpoint_path names it.
  weights,   ///< init_method.path names it, or a model is evaluated.
};

/// The start that the checkpoint at `path` gives a job. The caller adds its `sources`, and its
/// config after the comment that it inherits.
/// Edits that the run cannot take become problems in `findings`, and the others notes.
Start reconcile(const Config& config, const StartRequest& request, Purpose purpose,
                const std::string& path, const CheckpointHeader& saved, Findings& findings);

/// Says how a new run's model departs from the `trained` one at `path`, which it may adapt.
void announce_adaptation(const ModelConfig& trained, const ModelConfig& model,
                         const std::string& path, Findings& findings);

/// Whether a job must keep the order of sums of the run that `before` describes. A new folder with
/// another sequence length begins its own.
bool keeps_order_of_sums(const Config& before, const Config& config, bool is_own_folder);

}  // namespace anygrid
