#pragma once

#include <string>
#include <vector>

#include "anygrid/backend/backend.hpp"

/// The ways in which a GPU computes attention, and which of them suit a shape. This is in every
/// build, so that `anygrid plan` knows it on any node.
namespace anygrid::cuda {

enum class AttentionForm {
  blocked,  ///< Batched products and our softmax kernel. The other forms are cuDNN's.
  causal,   ///< Without documents.
  bias,     ///< A bias of queries by keys hides the other documents of a sequence.
  ragged,   ///< Each document is a batch entry of its own, so the masked work is skipped.
};

/// The bias of a sequence of this length takes 2 GiB.
inline constexpr Index kLongestBias = 32768;

/// "causal", "document bias", "ragged" or "blocked".
const char* name_of(AttentionForm form);

struct FormCandidate {
  AttentionForm form;
  std::string obstacle;  ///< Why it does not suit the shape, and the remedy; empty if it does.
};

/// The shape of each kind of attention call in a step: with and without the window, and for each of
/// this rank's parts of a sequence that is cut.
std::vector<StepShape> attention_calls(const StepShape& step);

/// The keys that a call has for each sequence.
inline Index keys_of(const StepShape& call) {
  return call.keys > 0 ? call.keys : call.length;
}

/// cuDNN's forms for one such call, the fastest first.
std::vector<FormCandidate> fused_forms(const StepShape& shape);

bool suits(AttentionForm form, const StepShape& shape);

/// Says that attention takes a slower form for this reason, and what that costs.
std::string describe_fall_back(AttentionForm taken, const std::string& reason,
                               const StepShape& step);

/// The same, if the shape alone rules out the fastest form; otherwise empty.
std::string foresee_fall_back(const StepShape& step);

}  // namespace anygrid::cuda
