// The keys of `model.model_config`.
#include <algorithm>
#include <array>
#include <cmath>

#include "adaptation.hpp"
#include "core/portable_math.hpp"
#include "expert_keys.hpp"

namespace anygrid::config {
namespace {

constexpr Index kMostWidth = Index{1} << 24;
constexpr Index kMostLayers = 4096;
constexpr double kMostParameters = 1e15;  // So that their bytes still fit 64 bits.

constexpr std::array<std::pair<const char*, const char*>, 4> kSizes = {{
    {"hidden_size", "the model's width"},
    {"intermediate_size", "the MLP's width"},
    {"num_hidden_layers", "the number of layers"},
    {"num_attention_heads", "the number of query heads"},
}};

/// A model while it is read: some keys only combine into its members.
struct ModelDraft {
  ModelConfig model;
  bool document_masking = false;
  bool z_loss_enabled = false;
  double z_loss_coefficient = 1e-4;
  bool is_llama = false;
  bool is_qwen2 = false;
  bool interleaved = false;
  double interpolation = 1;
  ExpertsDraft mixture = {model.experts};
};

Field family(std::string& member) {
  std::vector<std::pair<std::string, std::string>> options;
  for (const char* name :
       {"llama", "mistral", "qwen2", "qwen3", "smollm3", "mixtral", "qwen2_moe", "qwen3_moe"}) {
    options.emplace_back(name, name);
  }
  return choice(member, options);
}

Keys size_keys(ModelConfig& model) {
  return {
      {"hidden_size", count(model.hidden, 1, kMostWidth), "The model's width.", kRequired},
      {"intermediate_size", count(model.intermediate, 1, kMostWidth), "The MLP's width.",
       kRequired},
      {"num_hidden_layers", count(model.layers, 1, kMostLayers), "Layers.", kRequired},
      {"num_attention_heads", count(model.heads, 1, kMostWidth), "Query heads.", kRequired},
      {"num_key_value_heads", count(model.kv_heads, 1, kMostWidth),
       "Key and value heads, for grouped-query attention; must divide the query heads.",
       "the query heads"},
      {"head_dim", count(model.head_dim, 2, kMostWidth), "The width of a head; must be even.",
       "width / heads"},
      {"vocab_size", count(model.vocabulary, -1, kMostInt),
       "Distinct tokens; never padded. -1 takes the dataset's `vocab_size`, or 256 for `bytes`.",
       kRequired},
  };
}

Keys model_keys(ModelDraft& draft, bool with_experts = true) {
  ModelConfig& model = draft.model;
  const auto token = [](const Node& node) { return to_count(node, -kMostInt, kMostInt); };
  const auto window = [](const Node& node) { return to_count(node, 0, kMostInt); };
  Keys keys = size_keys(model);
  const Keys features = {
      {"model_type", family(model.family),
       "`llama`, `mistral`, `qwen2` (sets `attention_bias`), `qwen3` (sets `qk_norm`), "
       "`smollm3`, `mixtral`, `qwen2_moe` or `qwen3_moe`: the class that `export` prefers."},
      {"is_llama_config", unstored(flag(draft.is_llama)),
       "Marks a config for nanotron's Llama class.", "`true`"},
      {"is_qwen2_config", unstored(flag(draft.is_qwen2)),
       "Marks a config for nanotron's Qwen2 class.", "`false`"},
      {"tie_word_embeddings", flag(model.tied),
       "The output head shares its weights with the embedding."},
      {"rms_norm_eps", number(model.norm_epsilon, Bounds::positive), "RMSNorm's epsilon."},
      {"attention_bias", flag(model.qkv_bias), "Biases on q, k and v."},
      {"attention_output_bias", flag(model.output_bias), "A bias on o_proj.",
       "`attention_bias`, but never for Qwen2"},
      {"mlp_bias", flag(model.mlp_bias), "Biases in the MLP."},
      {"qk_norm", flag(model.qk_norm), "RMSNorm on each query and key head, as in Qwen3."},
      {"rope_theta", number(model.rope_theta, Bounds::positive), "RoPE's base."},
      {"rope_scaling", deferred(), "A map as in transformers: `linear`, `llama3` or `yarn`.",
       "none"},
      {"rope_seq_len_interpolation_factor", unstored(number(draft.interpolation, Bounds::positive)),
       "Divides positions, like `linear` scaling.", "none"},
      {"rope_interleaved", unstored(flag(draft.interleaved)),
       "Has no effect on training: the rows of q and k are always kept in Hugging Face's order.",
       "`false`"},
      {"no_rope_layer", nullable(model.no_rope_interval, count(model.no_rope_interval, 0)),
       "If this is n > 0, every n-th layer has no RoPE and no sliding window."},
      {"sliding_window_size", nullable(model.windows, list(model.windows, window)),
       "Tokens that a query sees, its own included; or a list by layer, where 0 is no window."},
      {"_use_doc_masking", flag(draft.document_masking),
       "Attend within documents, and leave their first tokens out of the loss."},
      {"z_loss_enabled", flag(draft.z_loss_enabled), "Add c x (log sum exp logit)^2 to the loss."},
      {"z_loss_coefficient", number(draft.z_loss_coefficient, Bounds::not_negative),
       "The z-loss's coefficient c."},
      {"pad_token_id", nullable(model.pad_token, field(model.pad_token, token)),
       "As PyTorch's `padding_idx`: looking this token up gives the embedding no gradient."},
      {"bos_token_id", nullable(model.bos_token, field(model.bos_token, token)),
       "Used by `export` and `generate`; the default yields to the tokenizer's."},
      {"eos_token_id", nullable(model.eos_tokens, list(model.eos_tokens, token)),
       "One id or a list. Used by `export` and `generate`, and as a last resort to end documents. "
       "The default yields to the tokenizer's."},
      {"max_position_embeddings", count(model.max_positions, 0),
       "Written by `export`, and the default original length for `rope_scaling`.",
       "2048, or the sequence length"},
      {.name = "hidden_act",
       .field = {[](const Node& node) { to_choice(node, {"silu", "swish"}); }},
       .meaning = "the only activation is silu",
       .use = Key::Use::refused},
      refused("is_starcoder2_config", "the StarCoder2 architecture is not supported"),
      refused("flex_attention_mask",
              "named masks are not supported; use _use_doc_masking or sliding_window_size"),
  };
  keys.insert(keys.end(), features.begin(), features.end());
  if (with_experts) std::ranges::move(expert_keys(draft.mixture), std::back_inserter(keys));
  add_ignored(keys, "",
              {"initializer_range", "pretraining_tp", "use_cache", "_attn_implementation",
               "_fused_rms_norm", "_fused_rotary_emb", "_use_qkv_packed", "log_attn_probs",
               "ring_attn_heads_k_stride", "output_router_logits"});
  return keys;
}

Keys scaling_keys(RopeScaling& scaling) {
  using Kind = RopeScaling::Kind;
  return {
      {.name = "rope_type",
       .field = choice(scaling.kind, {{"default", Kind::none},
                                      {"linear", Kind::linear},
                                      {"llama3", Kind::llama3},
                                      {"yarn", Kind::yarn}}),
       .alias = "type"},
      {"factor", number(scaling.factor, Bounds::positive)},
      {"original_max_position_embeddings", count(scaling.original_length, 0)},
      {"low_freq_factor", number(scaling.low_frequency, Bounds::positive)},
      {"high_freq_factor", number(scaling.high_frequency, Bounds::positive)},
      {"beta_fast", number(scaling.beta_fast, Bounds::positive)},
      {"beta_slow", number(scaling.beta_slow, Bounds::positive)},
      {"attention_factor", number(scaling.attention_factor, Bounds::positive)},
  };
}

/// With transformers' defaults. Returns whether it is sound.
bool read_scaling(Source& source, const std::string& prefix, const Node& node, ModelConfig& model) {
  RopeScaling& scaling = model.rope_scaling = {};
  if (node.is_null()) return true;
  double mscale = 0;
  double mscale_all = 0;
  Keys keys = scaling_keys(scaling);
  keys.push_back({"mscale", number(mscale, Bounds::not_negative)});
  keys.push_back({"mscale_all_dim", number(mscale_all, Bounds::not_negative)});
  keys.push_back({"truncate", {[](const Node& value) {
                    if (!to_flag(value)) throw InputError("only true is supported");
                  }}});
  Section section(source, prefix + "rope_scaling.", keys, &node);
  section.require("rope_type", "linear, llama3 or yarn");
  if (section.failed() || source.is_stored) return !section.failed();
  if (scaling.kind == RopeScaling::Kind::none) {
    scaling = {};
    return true;
  }
  section.require("factor", "how many times longer the context becomes");
  const bool is_yarn = scaling.kind == RopeScaling::Kind::yarn;
  if (scaling.kind != RopeScaling::Kind::linear && scaling.original_length == 0) {
    scaling.original_length = std::max<Index>(model.max_positions, 1);
  }
  if (scaling.kind == RopeScaling::Kind::llama3 &&
      scaling.high_frequency <= scaling.low_frequency) {
    section.problem("high_freq_factor", "it must be above low_freq_factor");
  }
  if (is_yarn && !section.has("attention_factor") && scaling.factor > 1) {
    const auto magnitude = [&](double by) { return 0.1 * by * portable::log(scaling.factor) + 1; };
    scaling.attention_factor =
        mscale > 0 && mscale_all > 0 ? magnitude(mscale) / magnitude(mscale_all) : magnitude(1);
  }
  if (!is_yarn) scaling.attention_factor = 1;
  return !section.failed();
}

void resolve_sizes(Section& section, const ModelHints& hints, ModelConfig& model) {
  if (model.vocabulary < 0 && hints.weights) model.vocabulary = hints.weights->vocabulary;
  if (!hints.weights) {
    for (const auto& [key, what] : kSizes) section.require(key, what);
    if (!section.has("max_position_embeddings")) {
      model.max_positions = std::max(model.max_positions, hints.sequence_length);
    }
  }
  if (section.has("vocab_size") && model.vocabulary == 0) {
    section.problem("vocab_size", "it must be at least 1");
  } else if (model.vocabulary <= 0 && hints.data.vocabulary) {
    model.vocabulary = *hints.data.vocabulary;
  } else if (model.vocabulary < 0) {
    section.problem("vocab_size", "no dataset states its vocab_size; give the number here");
  } else if (model.vocabulary == 0) {
    section.require("vocab_size", "the number of distinct tokens");
  }
  if (model.heads == 0 || model.hidden == 0) return;
  if (model.kv_heads == 0) model.kv_heads = model.heads;
  if (model.heads % model.kv_heads != 0) {
    section.problem("num_key_value_heads",
                    fmt::format("it must divide num_attention_heads, which is {}", model.heads));
  }
  if (model.head_dim == 0 && !section.failed("head_dim")) {
    model.head_dim = model.hidden / model.heads;
    if (model.hidden % (2 * model.heads) != 0) {
      section.problem("num_attention_heads",
                      fmt::format("hidden_size {} must split into heads of an even width, for "
                                  "RoPE; change either, or give head_dim",
                                  model.hidden));
    }
  } else if (model.head_dim % 2 != 0) {
    section.problem("head_dim", "it must be even, for RoPE");
  }
}

void check_total_size(Section& section, const ModelConfig& model) {
  const ExpertsConfig& experts = model.experts;
  const Index widths = model.intermediate + experts.count * experts.width + experts.shared_width;
  const double layer_rows =
      3.0 * static_cast<double>(widths) + 4.0 * static_cast<double>(model.heads * model.head_dim);
  const double rows =
      layer_rows * static_cast<double>(model.layers) + 2.0 * static_cast<double>(model.vocabulary);
  if (rows * static_cast<double>(model.hidden) > kMostParameters) {
    section.problem("hidden_size", "the model would have more than 10^15 parameters");
  }
}

void resolve_class(Section& section, const ModelHints& hints, ModelDraft& draft) {
  ModelConfig& model = draft.model;
  if (draft.is_llama && draft.is_qwen2) {
    section.problem("is_qwen2_config", "is_llama_config is true as well; keep one of them");
  }
  if (section.has("model_type")) {
    if (model.family.starts_with("qwen2") && !section.has("attention_bias")) model.qkv_bias = true;
    if (model.family.starts_with("qwen3") && !section.has("qk_norm")) model.qk_norm = true;
  } else if (draft.is_qwen2 && !hints.weights) {
    model.family = draft.mixture.experts.count > 0 ? "qwen2_moe" : "qwen2";
  }
  if (section.has("attention_bias") && !section.has("attention_output_bias")) {
    model.output_bias = model.qkv_bias && !model.family.starts_with("qwen2");
    if (model.output_bias && draft.is_llama) {
      section.note("attention_bias",
                   "q, k, v and o get biases, as in transformers; nanotron's Llama has none");
    }
  }
}

void resolve_layers(Section& section, ModelDraft& draft) {
  ModelConfig& model = draft.model;
  if (section.has("rope_seq_len_interpolation_factor") && draft.interpolation != 1) {
    if (section.has("rope_scaling")) {
      section.problem("rope_seq_len_interpolation_factor", "give either this or rope_scaling");
    }
    model.rope_scaling = {.kind = RopeScaling::Kind::linear, .factor = draft.interpolation};
  } else if (section.has("rope_scaling") && (draft.is_llama || draft.is_qwen2)) {
    section.note("rope_scaling", "applied as in transformers; nanotron reads but never applies it");
  }
  if (model.rope_theta <= 1) section.problem("rope_theta", "it must be above 1");

  const Node* windows = section.node("sliding_window_size");
  if (windows != nullptr && windows->is_scalar()) {
    const Index size = model.windows.front();
    model.windows.clear();
    for (Index layer = 0; layer < model.layers; ++layer) {
      model.windows.push_back(model.uses_rope(layer) ? size : 0);
    }
  } else if (section.has("sliding_window_size") && std::ssize(model.windows) != model.layers) {
    section.problem("sliding_window_size",
                    fmt::format("give one number, or one for each of {} layers", model.layers));
  }
  if (std::ranges::count(model.windows, 0) == std::ssize(model.windows)) {
    model.windows.clear();
  }

  if (!model.pad_token || model.vocabulary <= 0) return;
  if (*model.pad_token < 0) *model.pad_token += model.vocabulary;  // From the end, as in PyTorch.
  if (!Range{0, model.vocabulary}.contains(*model.pad_token)) {
    section.problem("pad_token_id",
                    fmt::format("it is outside the vocabulary of {}", model.vocabulary));
  }
}

void check_against_weights(Section& section, const ModelHints& hints, const ModelConfig& model) {
  const ModelConfig& trained = *hints.weights;
  const Node* scaling = section.node("rope_scaling");
  if (scaling != nullptr && scaling->find("original_max_position_embeddings") == nullptr &&
      model.rope_scaling.original_length > trained.max_positions &&
      model.rope_scaling != trained.rope_scaling) {
    section.warn(
        "rope_scaling",
        fmt::format("its original_max_position_embeddings is not given, so {} as in "
                    "transformers, although the model at {} has a limit of {}",
                    model.rope_scaling.original_length, hints.weights_path, trained.max_positions));
  }
  for (const ConfigChange& change :
       compare_mathematics(trained, without_adaptation(model, trained))) {
    const std::string key = change.key.substr(kModelPrefix.size());
    if (key == "vocab_size" && hints.padded_vocabularies.contains(model.vocabulary)) continue;
    section.problem(key, fmt::format("the model at {} has {} there, not {}; correct the key, or "
                                     "leave it out to take the model's value",
                                     hints.weights_path, change.old_value, change.new_value));
  }
}

/// A config that names one of nanotron's classes was written for some version of it.
void state_era_assumptions(const Section& section, const ModelHints& hints, const ModelDraft& draft,
                           Findings& findings) {
  if (!draft.is_llama && !draft.is_qwen2) return;
  if (!hints.weights && !section.has("rope_theta"))
    section.note("rope_theta", "not given, so 10000");
  if (draft.interleaved || (draft.is_llama && !section.has("rope_interleaved"))) {
    section.note("rope_interleaved",
                 "RoPE pairs rows as in Hugging Face; nanotron's interleaving, its only form "
                 "before September 2024, is the same model with the rows reordered");
  }
  if (draft.is_llama && hints.data.has_token_files && !draft.document_masking) {
    section.note("_use_doc_masking",
                 "off, so every label counts; nanotron's Llama since 2025 skips each document's "
                 "first token");
  }
  if (hints.data.shuffles_by_default && !hints.padded_vocabularies.empty()) {
    findings.notes.emplace_back(
        "data.dataset.shuffle: not given, so samples are shuffled only if the run does not go on "
        "in nanotron's order");
  } else if (hints.data.shuffles_by_default) {
    findings.notes.emplace_back(
        "data.dataset.shuffle: not given, so samples are shuffled; nanotron since April 2025 reads "
        "token files in order");
  }
}

}  // namespace

bool has_model_sizes(const Node* node) {
  const auto is_given = [&](const auto& size) { return node->find(size.first) != nullptr; };
  return node != nullptr && std::ranges::all_of(kSizes, is_given);
}

bool read_model(Source& source, const std::string& prefix, const Node* node,
                const ModelHints& hints, Config& config) {
  ModelDraft draft{.model = hints.weights.value_or(ModelConfig{})};
  const bool moe_config_sound = read_moe_config(source, prefix, node, draft.mixture);
  Section section(source, prefix, model_keys(draft), node);
  resolve_sizes(section, hints, draft.model);
  resolve_class(section, hints, draft);
  resolve_experts(section, draft.mixture, hints.weights.has_value(), draft.model);
  check_total_size(section, draft.model);
  const Node* scaling = section.node("rope_scaling");
  const bool scaling_sound =
      scaling == nullptr || read_scaling(source, prefix, *scaling, draft.model);
  resolve_layers(section, draft);
  config.model = draft.model;
  config.loss = {.z_loss = draft.z_loss_enabled ? draft.z_loss_coefficient : 0,
                 .document_masking = draft.document_masking};
  const bool maps_sound = scaling_sound && moe_config_sound;
  if (hints.weights && maps_sound && !section.failed()) {
    check_against_weights(section, hints, config.model);
  }
  state_era_assumptions(section, hints, draft, source.findings);
  return maps_sound && !section.failed();
}

Node write_model(const ModelConfig& model, const LossConfig& loss) {
  ModelDraft draft{.model = model,
                   .document_masking = loss.document_masking,
                   .z_loss_enabled = loss.z_loss != 0};
  if (draft.z_loss_enabled) draft.z_loss_coefficient = loss.z_loss;
  // A dense model has only keys that every release knows.
  Node tree = write_keys(model_keys(draft, model.experts.count > 0));
  const bool is_scaled = model.rope_scaling.kind != RopeScaling::Kind::none;
  tree.put("rope_scaling", is_scaled ? write_keys(scaling_keys(draft.model.rope_scaling)) : Node{});
  return tree;
}

Keys described_model_keys() {
  ModelDraft draft;
  return described(model_keys(draft), kModelPrefix);
}

}  // namespace anygrid::config
