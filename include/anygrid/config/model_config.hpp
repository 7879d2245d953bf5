#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "anygrid/core/range.hpp"

namespace anygrid {

struct RopeScaling {
  enum class Kind { none, linear, llama3, yarn };
  Kind kind = Kind::none;
  double factor = 1;
  Index original_length = 0;    ///< llama3, yarn
  double low_frequency = 1;     ///< llama3
  double high_frequency = 4;    ///< llama3
  double beta_fast = 32;        ///< yarn
  double beta_slow = 1;         ///< yarn
  double attention_factor = 1;  ///< Multiplies cos and sin; 1 for all but yarn.
  bool operator==(const RopeScaling&) const = default;
};

/// A mixture of experts in place of the MLP.
struct ExpertsConfig {
  Index count = 0;  ///< In each expert layer; 0 for a dense model.
  Index per_token = 0;
  Index width = 0;
  Index shared_width = 0;   ///< Of the expert that every token passes; 0 for none.
  bool normalises = false;  ///< The weights of a token's chosen experts add up to 1.
  double balance_coefficient = 0;
  std::vector<Index> dense_layers = {};  ///< Ascending. They keep the MLP.
};

/// The architecture, with every default resolved.
struct ModelConfig {
  std::string family = "llama";  ///< Hugging Face's model_type.
  Index hidden = 0;
  Index intermediate = 0;
  Index layers = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index vocabulary = 0;
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;  ///< On attention's output projection.
  bool mlp_bias = false;
  bool qk_norm = false;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  Index no_rope_interval = 0;  ///< Every n-th layer has no RoPE; 0 for none.
  /// Each layer's sliding window, 0 for none; empty if no layer has one.
  std::vector<Index> windows;
  std::optional<Index> pad_token;  ///< Its embedding row gets no look-up gradient.
  std::optional<Index> bos_token = 1;
  std::vector<Index> eos_tokens = {2};
  Index max_positions = 2048;
  std::string tokenizer;  ///< Of a model read from files: where its own tokenizer is, if known.
  ExpertsConfig experts = {};

  bool uses_rope(Index layer) const {
    return no_rope_interval == 0 || (layer + 1) % no_rope_interval != 0;
  }
  Index window(Index layer) const { return windows.empty() ? 0 : windows[layer]; }
  bool has_experts(Index layer) const {
    return experts.count > 0 && !std::ranges::binary_search(experts.dense_layers, layer);
  }
  Index expert_layers() const {
    return experts.count > 0 ? layers - std::ssize(experts.dense_layers) : 0;
  }
};

/// nanotron's name for the parameter that holds the one with this Hugging Face name.
std::string nanotron_name(const std::string& name);

}  // namespace anygrid
