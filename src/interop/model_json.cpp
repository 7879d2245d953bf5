// The reader restates config.json in the keys of `model_config`, whose parser checks the values.
#include "model_json.hpp"

#include <array>

#include "anygrid/config/load.hpp"
#include "anygrid/data/files.hpp"
#include "core/strings.hpp"
#include "experts_json.hpp"
#include "rope_json.hpp"

namespace anygrid::interop {
namespace {

/// What one of transformers' classes can express, and its defaults.
struct Family {
  enum class Windows { none, everywhere, by_layer };

  std::string_view model_type;
  std::string_view class_name;
  Windows windows = Windows::none;
  bool attention_bias = false;  ///< It has this key, for q, k, v and o together.
  bool mlp_bias = false;
  std::string_view defaults;  ///< Where they differ from kCommonDefaults.

  bool is(std::string_view name) const { return model_type == name; }
  bool has_experts() const { return is("mixtral") || model_type.ends_with("_moe"); }
  bool is_like_mistral() const { return is("mistral") || is("mixtral"); }
};

constexpr std::string_view kCommonDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
  "rope_theta": 10000, "pad_token_id": null, "bos_token_id": null, "eos_token_id": null})";

constexpr std::array<Family, 8> kFamilies = {{
    {"llama", "LlamaForCausalLM", Family::Windows::none, true, true,
     R"({"max_position_embeddings": 2048, "bos_token_id": 1, "eos_token_id": 2})"},
    {"mistral", "MistralForCausalLM", Family::Windows::everywhere, false, false,
     R"({"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
         "bos_token_id": 1, "eos_token_id": 2, "sliding_window": 4096})"},
    {"qwen2", "Qwen2ForCausalLM", Family::Windows::by_layer, false, false,
     R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
         "sliding_window": 4096, "max_window_layers": 28})"},
    {"qwen3", "Qwen3ForCausalLM", Family::Windows::by_layer, true, false,
     R"({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
         "head_dim": 128, "sliding_window": 4096, "max_window_layers": 28})"},
    {"smollm3", "SmolLM3ForCausalLM", Family::Windows::by_layer, true, true,
     R"({"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
         "num_attention_heads": 16, "num_key_value_heads": 4, "tie_word_embeddings": true,
         "rope_theta": 2e6, "pad_token_id": 128004, "bos_token_id": 128000,
         "eos_token_id": 128001, "no_rope_layer_interval": 4})"},
    {"mixtral", "MixtralForCausalLM", Family::Windows::everywhere, false, false,
     R"({"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
         "rms_norm_eps": 1e-5, "rope_theta": 1e6, "bos_token_id": 1, "eos_token_id": 2,
         "num_experts": 8, "num_experts_per_tok": 2})"},
    {"qwen2_moe", "Qwen2MoeForCausalLM", Family::Windows::by_layer, false, false,
     R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
         "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16,
         "sliding_window": 4096, "max_window_layers": 28, "num_experts": 60,
         "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
         "shared_expert_intermediate_size": 5632})"},
    {"qwen3_moe", "Qwen3MoeForCausalLM", Family::Windows::everywhere, true, false,
     R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
         "num_hidden_layers": 24, "num_key_value_heads": 4, "sliding_window": 4096,
         "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})"},
}};

ModelConfig parse_keys(const std::string& path, const Json& keys) {
  return parse_model_config({path, keys.dump()});
}

const Family& family_of(const Json& config, const std::string& path, Findings& findings) {
  const Json& classes = member(config, "architectures");
  const bool is_named = classes.is_array() && !classes.empty() && classes[0].is_string();
  std::string name = is_named ? lower_case(classes[0].get<std::string>()) : "";
  if (name.starts_with("ministral")) name.erase(1, 2);  // A Mistral with layer_types.
  const Json& type = member(config, "model_type");
  const auto family = std::ranges::find_if(kFamilies, [&](const Family& one) {
    if (type.is_null()) return name == lower_case(std::string(one.class_name));
    return type == one.model_type || (type == "ministral" && one.is("mistral"));
  });
  if (family == kFamilies.end()) {
    throw InputError(
        "{}: the architecture {} (model_type {}) is not supported; anygrid reads the causal "
        "language models of llama, mistral, qwen2, qwen3, smollm3, mixtral, qwen2_moe and "
        "qwen3_moe",
        path, excerpt(classes), excerpt(type));
  }
  std::string stem(family->model_type);
  std::erase(stem, '_');
  const Json& own_code = member(member(config, "auto_map"), "AutoModelForCausalLM");
  if (!own_code.is_null() || !is_one_of(name, {"", stem + "forcausallm", stem + "model"})) {
    findings.warnings.push_back(fmt::format(
        "{}: {} names {}, but the model is read as transformers' {}, as its model_type says", path,
        own_code.is_null() ? "architectures" : "auto_map",
        excerpt(own_code.is_null() ? classes : own_code), family->class_name));
  }
  return *family;
}

/// Keys that no family declares, but that transformers obeys in all.
void refuse_other_mathematics(const Json& config, const std::string& path) {
  if (!member(config, "quantization_config").is_null()) {
    throw InputError("{}: quantization_config is not supported; use the unquantized model", path);
  }
  if (const Json& causal = member(config, "is_causal"); causal == false || causal == 0) {
    throw InputError("{}: is_causal is false, but anygrid has only causal attention", path);
  }
  if (!member(config, "per_layer_config").empty()) {
    throw InputError("{}: per_layer_config is not supported; all layers must be alike", path);
  }
  if (!member(config, "configuration_files").empty()) {
    throw InputError(
        "{}: configuration_files is not supported; replace this file with the one that "
        "you mean",
        path);
  }
}

/// A key with one item for each layer, or null.
const Json& by_layer(const Json& config, const std::string& key, Index layers,
                     const std::string& path) {
  const Json& list = member(config, key);
  if (list.is_null() || (list.is_array() && std::ssize(list) >= layers)) return list;
  throw InputError("{}: {} is {}; it needs an item for each of {} layers", path, key, excerpt(list),
                   layers);
}

Json no_rope_interval(const Json& config, Index layers, const std::string& path) {
  const Json& uses_rope = by_layer(config, "no_rope_layers", layers, path);
  if (uses_rope.is_null()) return member(config, "no_rope_layer_interval");
  ModelConfig pattern;
  for (Index layer = 0; layer < layers; ++layer) {
    const bool uses = uses_rope[layer] != 0 && uses_rope[layer] != false;
    if (!uses && pattern.no_rope_interval == 0) pattern.no_rope_interval = layer + 1;
    if (uses != pattern.uses_rope(layer)) {
      throw InputError("{}: no_rope_layers is {}; anygrid supports only every n-th layer", path,
                       excerpt(uses_rope));
    }
  }
  // An interval beyond the last layer leaves no trace in the list.
  const Json& stated = member(config, "no_rope_layer_interval");
  const bool is_beyond = pattern.no_rope_interval == 0 && stated.is_number() && stated > layers;
  return is_beyond ? stated : Json(pattern.no_rope_interval);
}

Json window_list(const Json& config, const Family& family, const ModelConfig& model,
                 const std::string& path) {
  if (family.windows == Family::Windows::none) return {};
  const Json& size = member(config, "sliding_window");
  const bool is_on = family.is_like_mistral() || member(config, "use_sliding_window") == true;
  // SmolLM3's masks follow layer_types even if its switch is off.
  if (size.is_null() || (!is_on && !family.is("smollm3"))) return {};
  const Json& types = by_layer(config, "layer_types", model.layers, path);
  const auto slides = [&](Index layer) {
    if (family.has_experts() && family.windows == Family::Windows::everywhere) return true;
    if (!types.is_null()) {
      if (types[layer] == "full_attention") return false;
      if (types[layer] == "sliding_attention") return true;
      throw InputError("{}: layer_types has {}, which is not supported", path,
                       excerpt(types[layer]));
    }
    if (family.is("smollm3")) return is_on && !model.uses_rope(layer);
    const bool is_late = member(config, "max_window_layers") <= layer;
    if (family.is("qwen2_moe")) return layer % 2 == 0 && !is_late;
    return family.is("mistral") || is_late;
  };
  Json windows = Json::array();
  for (Index layer = 0; layer < model.layers; ++layer)
    windows.push_back(slides(layer) ? size : Json(0));
  return windows;
}

Index widest_window(const ModelConfig& model) {
  return model.windows.empty() ? 0 : std::ranges::max(model.windows);
}

/// With `widen`, the class may have biases or a shared expert that the model lacks.
std::optional<ModelConfig> in_family(const ModelConfig& model, const Family& family, bool widen) {
  const Index window = widest_window(model);
  const Index sliding = std::ranges::count(model.windows, window);
  const Index full = std::ranges::count(model.windows, 0);
  const bool windows_fit =
      window == 0 || (family.windows == Family::Windows::everywhere && sliding == model.layers) ||
      (family.windows == Family::Windows::by_layer && sliding + full == model.layers);
  const bool skips_rope = model.no_rope_interval > 0 && model.no_rope_interval <= model.layers;
  if (!windows_fit || model.qk_norm != family.model_type.starts_with("qwen3") ||
      (model.experts.count > 0) != family.has_experts() || (model.mlp_bias && !family.mlp_bias) ||
      (skips_rope && !family.is("smollm3")) ||
      (family.is("llama") && model.hidden % model.heads != 0)) {
    return std::nullopt;
  }
  ModelConfig held = model;
  held.family = family.model_type;
  held.output_bias = family.attention_bias && (model.qkv_bias || model.output_bias);
  held.qkv_bias =
      held.output_bias || family.is("qwen2") || (family.is("qwen2_moe") && model.qkv_bias);
  if (family.has_experts()) {
    const std::optional<ExpertsConfig> experts =
        experts_in(model.experts, family.model_type, widen);
    if (!experts) return std::nullopt;
    held.experts = *experts;
  }
  const bool same = held.qkv_bias == model.qkv_bias && held.output_bias == model.output_bias;
  const bool wider = held.qkv_bias >= model.qkv_bias && held.output_bias >= model.output_bias;
  return same || (widen && wider) ? std::optional(held) : std::nullopt;
}

void add_layer_keys(Json& json, const ModelConfig& model, const Family& family) {
  if (family.windows == Family::Windows::none) return;
  const Index window = widest_window(model);
  json["sliding_window"] = window > 0 ? Json(window) : Json();
  if (!family.is_like_mistral()) json["use_sliding_window"] = window > 0;
  if (family.windows == Family::Windows::everywhere) return;
  Index leading_full = 0;
  for (Index layer = 0; layer < model.layers; ++layer) {
    json["layer_types"].push_back(model.window(layer) > 0 ? "sliding_attention" : "full_attention");
    if (leading_full == layer && model.window(layer) == 0) ++leading_full;
    if (family.is("smollm3")) json["no_rope_layers"].push_back(model.uses_rope(layer) ? 1 : 0);
  }
  if (family.is("qwen2_moe")) return;
  if (!family.is("smollm3")) {
    json["max_window_layers"] = leading_full;
  } else if (model.no_rope_interval > 0) {
    json["no_rope_layer_interval"] = model.no_rope_interval;
  }
}

}  // namespace

Json read_config_json(const std::string& path, Findings& findings) {
  const std::string text = read_text_file(path, kMostJsonBytes);
  Json config = parse_json_object(text, path, {.unique_keys = false});
  // Model cards ask for a rope_scaling to be added, often to a file that has one.
  Findings strict;
  if (!strict.attempt([&] { parse_json_object(text, path); })) {
    findings.warnings.push_back(strict.problems[0] + ". As in transformers, the last one counts");
  }
  return config;
}

ModelConfig parse_hugging_face_config(const Json& file, const std::string& path,
                                      Findings& findings) {
  const Family& family = family_of(file, path, findings);
  refuse_other_mathematics(file, path);
  Json keys = Json::parse(kCommonDefaults);
  Json config = keys;
  config.update(Json::parse(family.defaults));
  config.update(file);
  for (const auto& [key, value] : keys.items()) value = config[key];
  keys["model_type"] = family.model_type;
  if (family.attention_bias) keys["attention_bias"] = config["attention_bias"];
  if (family.mlp_bias) keys["mlp_bias"] = config["mlp_bias"];
  restate_rope(config, path, keys, findings);
  if (family.has_experts()) restate_experts(file, config, path, keys, findings);
  const Json width = keys["hidden_size"];
  const Json heads = keys["num_attention_heads"];
  if (keys["head_dim"].is_null() && width.is_number_unsigned() && heads.is_number_unsigned() &&
      heads > 0) {
    keys["head_dim"] = width.get<std::uint64_t>() / heads.get<std::uint64_t>();
  }

  // The keys by layer need the sizes, and the windows need the layers without RoPE.
  const Index layers = parse_keys(path, keys).layers;
  if (family.is("smollm3")) keys["no_rope_layer"] = no_rope_interval(config, layers, path);
  keys["sliding_window_size"] = window_list(config, family, parse_keys(path, keys), path);
  const Json& dropout = config["attention_dropout"];
  if (!dropout.is_null() && dropout != 0) {
    findings.warnings.push_back(fmt::format(
        "{}: attention_dropout is {}, but anygrid trains without dropout", path, excerpt(dropout)));
  }
  return parse_keys(path, keys);
}

ModelConfig exportable(const ModelConfig& model, bool may_be_qwen2) {
  for (const bool widen : {false, true}) {
    std::optional<ModelConfig> best;
    for (const Family& family : kFamilies) {
      if (family.is("qwen2") && !may_be_qwen2) continue;
      const std::optional<ModelConfig> held = in_family(model, family, widen);
      if (held && (!best || family.is(model.family))) best = held;
    }
    if (best) return *best;
  }
  if (model.experts.count > 0) {
    throw InputError(
        "no class of transformers can hold this model: with experts, qk_norm goes with neither a "
        "shared expert nor a window on only some layers, a bias on o_proj needs qk_norm, and every "
        "layer needs RoPE; read its weights with h5py");
  }
  throw InputError(
      "no class of transformers can hold this model: qk_norm goes with neither mlp_bias nor "
      "no_rope_layer, and all sliding windows must have one size; read its weights with h5py");
}

Json hugging_face_config(const ModelConfig& model, DType dtype) {
  const Family& family = *std::ranges::find(kFamilies, model.family, &Family::model_type);
  Json json;
  json["architectures"].push_back(family.class_name);
  json["model_type"] = family.model_type;
  json["vocab_size"] = model.vocabulary;
  json["hidden_size"] = model.hidden;
  json["intermediate_size"] = model.intermediate;
  json["num_hidden_layers"] = model.layers;
  json["num_attention_heads"] = model.heads;
  json["num_key_value_heads"] = model.kv_heads;
  json["head_dim"] = model.head_dim;
  json["hidden_act"] = "silu";
  json["max_position_embeddings"] = model.max_positions;
  json["rms_norm_eps"] = model.norm_epsilon;
  json["tie_word_embeddings"] = model.tied;
  json["dtype"] = json["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : "float32";
  if (family.attention_bias) json["attention_bias"] = model.qkv_bias;
  if (family.mlp_bias) json["mlp_bias"] = model.mlp_bias;
  add_rope_keys(json, model);
  add_layer_keys(json, model, family);
  if (family.has_experts()) add_expert_keys(json, model);
  // With an older version or none, transformers may take the tokenizer for a faulty Mistral's.
  json["transformers_version"] = "5.0.0";
  return json;
}

}  // namespace anygrid::interop
