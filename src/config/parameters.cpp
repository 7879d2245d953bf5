#include "anygrid/config/detail/parameters.hpp"

#include <fmt/format.h>

#include <array>
#include <numeric>

namespace anygrid {
namespace {

Parameter norm(std::string name, Role role, Index size) {
  return {.name = std::move(name),
          .role = role,
          .rows = size,
          .cols = 1,
          .is_vector = true,
          .init = Init::ones};
}

/// A matrix whose outputs are divided among the slices.
Parameter column_parallel(std::string name, Role role, Index rows, Index cols, Index granule = 1) {
  return {.name = std::move(name),
          .role = role,
          .rows = rows,
          .cols = cols,
          .cut = Cut::rows,
          .granule = granule};
}

/// A matrix whose inputs are divided among the slices; its output joins the residual stream.
Parameter row_parallel(std::string name, Role role, Index rows, Index cols, Index granule = 1) {
  return {.name = std::move(name),
          .role = role,
          .rows = rows,
          .cols = cols,
          .cut = Cut::columns,
          .granule = granule,
          .init = Init::residual_normal};
}

Parameter fused(Parameter parameter) {
  parameter.fused = true;
  return parameter;
}

Parameter bias_of(Parameter matrix, Role role) {
  matrix.name.replace(matrix.name.rfind("weight"), std::string::npos, "bias");
  matrix.role = role;
  matrix.cols = 1;
  matrix.is_vector = true;
  matrix.init = Init::zeros;
  if (matrix.cut == Cut::columns) matrix.cut = Cut::none;
  return matrix;
}

/// Gate, up and down, with names that begin with `prefix`.
std::array<Parameter, 3> mlp_parameters(const ModelConfig& model, const std::string& prefix,
                                        Index width) {
  const Index run = mlp_granule(model, width);
  return {column_parallel(prefix + "gate_proj.weight", Role::gate, width, model.hidden, run),
          fused(column_parallel(prefix + "up_proj.weight", Role::up, width, model.hidden, run)),
          row_parallel(prefix + "down_proj.weight", Role::down, model.hidden, width, run)};
}

std::vector<Parameter> expert_parameters(const ModelConfig& model, Index layer) {
  std::vector<Parameter> list;
  for (Index expert = 0; expert < model.experts.count; ++expert) {
    const std::string prefix = fmt::format("model.layers.{}.mlp.experts.{}.", layer, expert);
    for (Parameter& parameter : mlp_parameters(model, prefix, model.experts.width))
      list.emplace_back(std::move(parameter)).expert = expert;
  }
  return list;
}

std::vector<Parameter> layer_parameters(const ModelConfig& model, Index layer) {
  const auto name = [&](const char* module) {
    return "model.layers." + std::to_string(layer) + "." + module + ".weight";
  };
  const Index hidden = model.hidden;
  const Index d = model.head_dim;
  const Index group = model.heads / model.kv_heads * d;  // The queries of one KV head.
  const Parameter q =
      column_parallel(name("self_attn.q_proj"), Role::q, model.heads * d, hidden, group);
  const Parameter k =
      fused(column_parallel(name("self_attn.k_proj"), Role::k, model.kv_heads * d, hidden, d));
  const Parameter v =
      fused(column_parallel(name("self_attn.v_proj"), Role::v, model.kv_heads * d, hidden, d));
  const Parameter o =
      row_parallel(name("self_attn.o_proj"), Role::o, hidden, model.heads * d, group);
  const bool is_sparse = model.has_experts(layer);
  const bool has_shared = is_sparse && model.experts.shared_width > 0;
  const auto [gate, up, down] = mlp_parameters(
      model, fmt::format("model.layers.{}.mlp.{}", layer, is_sparse ? "shared_expert." : ""),
      is_sparse ? model.experts.shared_width : model.intermediate);

  std::vector<Parameter> list;
  const auto add = [&](bool present, std::initializer_list<Parameter> parameters) {
    if (present) list.insert(list.end(), parameters);
  };
  add(true, {norm(name("input_layernorm"), Role::attention_norm, hidden),
             norm(name("post_attention_layernorm"), Role::mlp_norm, hidden), q, k, v, o});
  add(!is_sparse || has_shared, {gate, up, down});
  add(is_sparse, {{name("mlp.gate"), Role::router, model.experts.count, hidden}});
  add(has_shared, {fused({name("mlp.shared_expert_gate"), Role::shared_gate, 1, hidden})});
  add(model.qk_norm, {norm(name("self_attn.q_norm"), Role::q_norm, d),
                      fused(norm(name("self_attn.k_norm"), Role::k_norm, d))});
  add(model.qkv_bias,
      {bias_of(q, Role::q_bias), bias_of(k, Role::k_bias), bias_of(v, Role::v_bias)});
  add(model.output_bias, {bias_of(o, Role::o_bias)});
  add(model.mlp_bias,
      {bias_of(gate, Role::gate_bias), bias_of(up, Role::up_bias), bias_of(down, Role::down_bias)});
  return list;
}

}  // namespace

Index mlp_granule(const ModelConfig& model) {
  return mlp_granule(model, model.intermediate);
}

Index mlp_granule(const ModelConfig& model, Index width) {
  return width % 8 == 0 && width / 8 >= model.kv_heads ? 8 : 1;
}

ParameterTable::ParameterTable(const ModelConfig& model) : layers_(model.layers) {
  const auto add_unit = [this](std::vector<Parameter> unit) {
    units_.push_back({size(), size() + std::ssize(unit)});
    std::ranges::move(unit, std::back_inserter(parameters_));
  };
  add_unit({column_parallel("model.embed_tokens.weight", Role::embedding, model.vocabulary,
                            model.hidden)});
  for (Index layer = 0; layer < model.layers; ++layer) add_unit(layer_parameters(model, layer));
  const ExpertsConfig& experts = model.experts;
  for (Index layer = 0; layer < model.layers; ++layer) {
    if (!model.has_experts(layer)) continue;
    expert_layers_.push_back(layer);
    add_unit(expert_parameters(model, layer));
    idle_elements_ +=
        (experts.count - experts.per_token) * kExpertParameters * experts.width * model.hidden;
  }
  add_unit({norm("model.norm.weight", Role::final_norm, model.hidden)});
  if (model.tied) {
    units_.push_back(of_unit(embedding_unit()));
  } else {
    add_unit({column_parallel("lm_head.weight", Role::head, model.vocabulary, model.hidden)});
  }
}

Index ParameterTable::element_count() const {
  Index count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.size();
  return count;
}

std::vector<Index> ParameterTable::sorted() const {
  std::vector<Index> order(parameters_.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [this](Index a, Index b) { return parameters_[a].name < parameters_[b].name; });
  return order;
}

Index ParameterTable::layer_of(UnitId unit) const {
  if (holds_experts(unit)) return expert_layers_[unit - layer_unit(layers_)];
  return std::clamp<Index>(unit - layer_unit(0), 0, layers_ - 1);
}

std::optional<UnitId> ParameterTable::experts_of(UnitId unit) const {
  const auto found = std::ranges::find(expert_layers_, unit - layer_unit(0));
  if (found == expert_layers_.end()) return std::nullopt;
  return layer_unit(layers_ + (found - expert_layers_.begin()));
}

UnitId ParameterTable::unit_of(Index parameter) const {
  const auto holds = [parameter](Range unit) { return unit.contains(parameter); };
  return static_cast<UnitId>(std::find_if(units_.begin(), units_.end(), holds) - units_.begin());
}

}  // namespace anygrid
