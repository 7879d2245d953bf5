#include "attention_forms.hpp"

#include <algorithm>
#include <array>

#include "anygrid/core/text.hpp"
#include "attention_rules.hpp"
#include "cuda_sizes.hpp"

namespace anygrid::cuda {
namespace {

std::string ragged_obstacle(const StepShape& shape) {
  // Otherwise cuDNN sizes its work space as if each document were a whole sequence.
  if (shape.head_dim % 16 == 0) return "";
  return fmt::format("the ragged form needs a head size that is a multiple of 16, not {}",
                     shape.head_dim);
}

std::string describe_scores(const StepShape& shape) {
  if (shape.keys == 0) return plural(shape.length, "token");
  return fmt::format("{} queries against {}", format_count(shape.length),
                     plural(shape.keys, "key"));
}

std::string dense_obstacle(const StepShape& shape) {
  const bool could_be_faster = shape.deterministic && shape.head_dim % 16 == 0;
  const char* remedy =
      could_be_faster ? "; outside exact mode, general.deterministic: false lifts that limit" : "";
  if (shape.head_dim % 8 != 0)
    return fmt::format("cuDNN needs a head size that is a multiple of 8, not {}", shape.head_dim);
  // This keeps every head's log_sums aligned.
  if (shape.length % 8 != 0 || shape.keys % 8 != 0) {
    return fmt::format("cuDNN needs a sequence length that is a multiple of 8, not {}",
                       shape.zigzag.is_cut() ? shape.zigzag.length : shape.length);
  }
  if (shape.document_masking && shape.length * keys_of(shape) > kLongestBias * kLongestBias) {
    if (shape.keys > 0) {
      return fmt::format("a bias cannot mask documents for {}, which more CP ranks would lessen{}",
                         describe_scores(shape), remedy);
    }
    return fmt::format("a bias masks documents only in sequences of up to {} tokens{}",
                       format_count(kLongestBias), remedy);
  }
  if (FusedPiece::of(shape).sequences == 0) {
    return fmt::format("cuDNN's deterministic backward pass would need more than {} at {}{}",
                       format_bytes(FusedPiece::kMostScoreBytes), describe_scores(shape), remedy);
  }
  return "";
}

std::string obstacle_to(AttentionForm form, const StepShape& shape) {
  if (shape.dtype != DType::bf16) return "cuDNN's fused kernels need model.dtype: bfloat16";
  return form == AttentionForm::ragged ? ragged_obstacle(shape) : dense_obstacle(shape);
}

/// Of the arithmetic in a layer.
double attention_share(const StepShape& shape) {
  const auto queries = static_cast<double>(shape.heads * shape.head_dim);
  const auto keys = static_cast<double>(shape.kv_heads * shape.head_dim);
  const double scores =
      2 * queries * mean_keys(shape.length, shape.every_layer_has_window ? shape.window : 0);
  return scores / (scores + (2 * queries + 2 * keys + 3.0 * shape.intermediate) * shape.hidden);
}

}  // namespace

const char* name_of(AttentionForm form) {
  constexpr std::array kNames = {"blocked", "causal", "document bias", "ragged"};
  return kNames[static_cast<std::size_t>(form)];
}

std::vector<StepShape> attention_calls(const StepShape& step) {
  std::vector<StepShape> calls;
  const Range pairs = step.zigzag.own_pairs();
  for (const Index window : {step.every_layer_has_window ? step.window : 0, step.window}) {
    StepShape call = step;
    call.window = window;
    if (!step.zigzag.is_cut()) calls.push_back(call);
    for (Index pair = pairs.begin; step.zigzag.is_cut() && pair < pairs.end; ++pair) {
      for (const Range part : step.zigzag.parts_of(pair)) {
        call.tokens = call.length = part.size();
        call.keys = Zigzag::keys_for(part, window).size();
        calls.push_back(call);
      }
    }
  }
  return calls;
}

std::vector<FormCandidate> fused_forms(const StepShape& shape) {
  std::vector<FormCandidate> forms;
  const auto add = [&](AttentionForm form) { forms.push_back({form, obstacle_to(form, shape)}); };
  if (shape.kv_heads == 0 || shape.length == 0) return forms;
  // A deterministic ragged pass would store the scores of a whole sequence for each document.
  if (shape.document_masking && !shape.deterministic) add(AttentionForm::ragged);
  add(shape.document_masking ? AttentionForm::bias : AttentionForm::causal);
  return forms;
}

bool suits(AttentionForm form, const StepShape& shape) {
  return std::ranges::any_of(fused_forms(shape), [&](const FormCandidate& candidate) {
    return candidate.form == form && candidate.obstacle.empty();
  });
}

std::string describe_fall_back(AttentionForm taken, const std::string& reason,
                               const StepShape& step) {
  Index bias = 0;
  for (const StepShape& call : attention_calls(step)) bias = std::max(bias, bias_bytes(call));
  const std::string cost =
      taken == AttentionForm::blocked
          ? "It writes every score to memory, so expect attention to take several times as long"
          : fmt::format("It takes {} and skips no scores between documents", format_bytes(bias));
  return fmt::format(
      "attention falls back to the {} form, since {}. {}; attention is {:.0f}% of a layer's "
      "arithmetic.",
      name_of(taken), reason, cost, 100 * attention_share(step));
}

std::string foresee_fall_back(const StepShape& step) {
  for (const StepShape& call : attention_calls(step)) {
    AttentionForm taken = AttentionForm::blocked;
    std::string reason;
    for (const auto& [form, obstacle] : fused_forms(call)) {
      if (obstacle.empty()) {
        taken = form;
        break;
      }
      reason = obstacle;
    }
    if (!reason.empty()) return describe_fall_back(taken, reason, step);
  }
  return "";
}

}  // namespace anygrid::cuda
