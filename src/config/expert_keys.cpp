#include "expert_keys.hpp"

#include "core/strings.hpp"

namespace anygrid::config {
namespace {

constexpr Index kMostExperts = 4096;
constexpr Index kMostExpertWidth = Index{1} << 24;

/// A checkpoint's reader takes at most this many parameters, and a layer has up to 20 of its own.
constexpr Index kMostTensors = 100'000;

Field layer_list(std::vector<Index>& member, Index least) {
  return list(member, [=](const Node& node) { return to_count(node, least, kMostInt); });
}

std::string too_many_choices(const ExpertsConfig& experts) {
  return fmt::format("a token cannot choose {} of {} experts; lower it, or raise num_experts",
                     experts.per_token, experts.count);
}

std::vector<Index> dense_layers(Section& section, const ExpertsDraft& draft, Index layers) {
  const auto check = [&](const char* key, const std::vector<Index>& listed) {
    if (listed.empty() || std::ranges::max(listed) < layers) return;
    section.problem(key, fmt::format("it names layer {}, but the model has only layers 0 to {}",
                                     std::ranges::max(listed), layers - 1));
  };
  check("mlp_only_layers", draft.experts.dense_layers);
  check("moe_config", draft.listed_layers);
  std::vector<Index> dense;
  for (Index layer = 0; layer < layers; ++layer) {
    const bool is_listed = std::ranges::any_of(draft.listed_layers, [&](Index listed) {
      return listed == layer || listed == ExpertsDraft::kEveryLayer;
    });
    if (!is_listed || (layer + 1) % draft.sparse_step != 0 ||
        std::ranges::count(draft.experts.dense_layers, layer) > 0) {
      dense.push_back(layer);
    }
  }
  return dense;
}

void become_dense(Section& section, ModelConfig& model) {
  const bool is_moe_class = model.family == "mixtral" || model.family.ends_with("_moe");
  const bool has_keys = section.has("num_experts_per_tok") ||
                        section.has("moe_intermediate_size") ||
                        section.has("shared_expert_intermediate_size");
  if (model.experts.count == 0 && (is_moe_class || has_keys))
    section.require("num_experts", "the number of experts in a layer");
  if (model.experts.count > 0) {
    section.warn("num_experts",
                 "the model is dense, since mlp_only_layers, decoder_sparse_step or "
                 "moe_config.layers leaves no layer with experts");
  }
  model.experts = {};
  if (is_moe_class)
    model.family = model.family == "mixtral" ? "mistral" : split(model.family, '_').front();
}

}  // namespace

Keys expert_keys(ExpertsDraft& draft) {
  ExpertsConfig& experts = draft.experts;
  return {
      {"num_experts", count(experts.count, 0, kMostExperts),
       "[Experts](experts.md) in a layer; 0 for a dense model.", "", "num_local_experts"},
      {"num_experts_per_tok", count(experts.per_token, 1, kMostExperts),
       "The experts that each token chooses.", "`2`"},
      {"moe_intermediate_size", count(experts.width, 1, kMostExpertWidth), "An expert's width.",
       "`intermediate_size`"},
      {"shared_expert_intermediate_size", count(experts.shared_width, 0, kMostExpertWidth),
       "The width of an expert that every token passes; 0 for none."},
      {"norm_topk_prob", flag(experts.normalises),
       "Divide the weights of a token's experts by their sum.", "`false`, but `true` for Mixtral"},
      {"mlp_only_layers", nullable(experts.dense_layers, layer_list(experts.dense_layers, 0)),
       "Layers, counted from 0, that keep the MLP."},
      {"decoder_sparse_step", unstored(count(draft.sparse_step, 1)),
       "If this is n, only every n-th layer has experts.", "`1`"},
      {"router_aux_loss_coef", number(experts.balance_coefficient, Bounds::not_negative),
       "The weight of the balance loss.", "`0.001`"},
      {"moe_config", deferred(), "nanotron's map of these keys; any of them beside it wins.",
       "none"},
  };
}

bool read_moe_config(Source& source, const std::string& prefix, const Node* model_config,
                     ExpertsDraft& draft) {
  const Node* node = model_config == nullptr ? nullptr : model_config->find("moe_config");
  if (node == nullptr || node->is_null() || says_off(*node)) return true;
  ExpertsConfig& experts = draft.experts;
  experts = {
      .count = 8, .per_token = 2, .width = 1408, .shared_width = 5632, .balance_coefficient = 0.01};
  bool has_shared = false;
  Keys keys = {
      {"num_experts", count(experts.count, 1, kMostExperts)},
      {"top_k", count(experts.per_token, 1, kMostExperts)},
      {"moe_intermediate_size", count(experts.width, 1, kMostExpertWidth)},
      {"enable_shared_expert", flag(has_shared)},
      {"shared_expert_intermediate_size", count(experts.shared_width, 0, kMostExpertWidth)},
      {"router_aux_loss_coef", number(experts.balance_coefficient, Bounds::not_negative)},
      {"layers", layer_list(draft.listed_layers, ExpertsDraft::kEveryLayer)},
  };
  add_ignored(keys, "", {"token_dispatcher_type"});
  Section section(source, prefix + "moe_config.", keys, node);
  draft.has_moe_config = true;
  if (!has_shared) experts.shared_width = 0;
  if (draft.listed_layers.size() > 1 && std::ranges::min(draft.listed_layers) < 0)
    section.problem("layers", "-1 stands for all layers, so it must stand alone");
  if (experts.per_token > experts.count) section.problem("top_k", too_many_choices(experts));
  if (experts.balance_coefficient > 0 && model_config->find("router_aux_loss_coef") == nullptr) {
    section.note("router_aux_loss_coef",
                 fmt::format("the balance loss counts with {}; nanotron reads this key but trains "
                             "without that loss, as 0 does here",
                             experts.balance_coefficient));
  }
  return !section.failed();
}

void resolve_experts(Section& section, const ExpertsDraft& draft, bool has_weights,
                     ModelConfig& model) {
  ExpertsConfig& experts = model.experts = draft.experts;
  if (section.failed("num_")) return;
  if (experts.count > 0) experts.dense_layers = dense_layers(section, draft, model.layers);
  if (model.expert_layers() == 0) return become_dense(section, model);

  if (experts.per_token == 0) experts.per_token = 2;
  if (experts.width == 0) experts.width = model.intermediate;
  if (!has_weights && !draft.has_moe_config) {
    if (!section.has("norm_topk_prob")) experts.normalises = model.family == "mixtral";
    if (!section.has("router_aux_loss_coef")) experts.balance_coefficient = 0.001;
  }
  if (experts.per_token > experts.count &&
      (!draft.has_moe_config || section.has("num_experts") || section.has("num_experts_per_tok"))) {
    section.problem("num_experts_per_tok", too_many_choices(experts));
  }
  if (model.mlp_bias) section.problem("mlp_bias", "experts have no biases; set it to false");
  const Index all = experts.count * model.expert_layers();
  if (3 * all + 20 * model.layers > kMostTensors) {
    section.problem("num_experts",
                    fmt::format("{} experts in all would give a checkpoint more than {} "
                                "parameters; use fewer experts or layers",
                                all, kMostTensors));
  }
}

}  // namespace anygrid::config
