#include "experts_json.hpp"

#include <array>

#include "anygrid/core/error.hpp"

namespace anygrid::interop {
namespace {

constexpr std::array<std::array<std::string_view, 2>, 4> kOursAndMixtral = {{
    {".mlp.", ".block_sparse_moe."},
    {".gate_proj.", ".w1."},
    {".up_proj.", ".w3."},
    {".down_proj.", ".w2."},
}};

/// A narrow one, whose weights are all zero.
constexpr Index kIdleSharedWidth = 8;

std::string renamed(std::string name, std::size_t from, std::size_t to) {
  for (const auto& words : kOursAndMixtral) {
    const std::size_t at = name.find(words[from]);
    if (at != std::string::npos) name.replace(at, words[from].size(), words[to]);
  }
  return name;
}

/// Version 5 saves one key, and published models have the other.
Json expert_count(const Json& file, const Json& config, const std::string& path) {
  const Json& local = member(file, "num_local_experts");
  if (local.is_null()) return member(config, "num_experts");
  if (const Json& count = member(file, "num_experts"); !count.is_null() && count != local) {
    throw InputError("{}: num_experts is {}, but num_local_experts is {}; keep the right one", path,
                     excerpt(count), excerpt(local));
  }
  return local;
}

}  // namespace

void restate_experts(const Json& file, const Json& config, const std::string& path, Json& keys,
                     Findings& findings) {
  const auto take = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) keys[name] = member(config, name);
  };
  keys["num_experts"] = expert_count(file, config, path);
  take({"num_experts_per_tok", "router_aux_loss_coef"});
  if (keys["model_type"] != "mixtral")
    take({"moe_intermediate_size", "norm_topk_prob", "mlp_only_layers", "decoder_sparse_step"});
  if (keys["model_type"] == "qwen2_moe") {
    take({"shared_expert_intermediate_size"});
    keys["attention_bias"] = member(config, "qkv_bias");
  }
  if (const Json& noise = member(config, "router_jitter_noise"); !noise.is_null() && noise != 0) {
    findings.warnings.push_back(fmt::format(
        "{}: router_jitter_noise is {}, but anygrid trains without it", path, excerpt(noise)));
  }
}

std::optional<ExpertsConfig> experts_in(const ExpertsConfig& experts, std::string_view model_type,
                                        bool widen) {
  ExpertsConfig held = experts;
  if (model_type == "qwen2_moe") {
    if (held.shared_width == 0 && widen) held.shared_width = kIdleSharedWidth;
    return held.shared_width > 0 ? std::optional(held) : std::nullopt;
  }
  const bool fits =
      experts.shared_width == 0 &&
      (model_type != "mixtral" || (experts.normalises && experts.dense_layers.empty()));
  return fits ? std::optional(held) : std::nullopt;
}

void add_expert_keys(Json& json, const ModelConfig& model) {
  const ExpertsConfig& experts = model.experts;
  json["num_experts_per_tok"] = experts.per_token;
  json["router_aux_loss_coef"] = experts.balance_coefficient;
  if (model.family != "qwen2_moe") json["num_local_experts"] = experts.count;
  if (model.family == "mixtral") {
    json["intermediate_size"] = experts.width;
    return;
  }
  json["num_experts"] = experts.count;
  json["moe_intermediate_size"] = experts.width;
  json["norm_topk_prob"] = experts.normalises;
  json["mlp_only_layers"] = experts.dense_layers;
  json["decoder_sparse_step"] = 1;
  if (model.family != "qwen2_moe") return;
  json["shared_expert_intermediate_size"] = experts.shared_width;
  json["qkv_bias"] = model.qkv_bias;
}

std::string to_mixtral_name(std::string name) {
  return renamed(std::move(name), 0, 1);
}

std::string from_mixtral_name(std::string name) {
  return renamed(std::move(name), 1, 0);
}

}  // namespace anygrid::interop
