#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anygrid/config/model_config.hpp"

// Include this as anygrid/layout/parameters.hpp, under which these names are released.
namespace anygrid {

/// A unit is a group of parameters that is gathered and reduced together. They are the embedding,
/// each layer, the routed experts of each layer that has some, the final norm, and the head.
using UnitId = int;

enum class Role {
  embedding,
  final_norm,
  head,
  attention_norm,
  mlp_norm,
  q_norm,
  k_norm,
  o_bias,
  down_bias,
  q,
  k,
  v,
  q_bias,
  k_bias,
  v_bias,
  o,
  gate,
  up,
  gate_bias,
  up_bias,
  down,
  router,
  shared_gate,  ///< The shared expert's row of the router.
};

/// The axis along which tensor slices divide a parameter. Uncut ones are on every TP rank.
enum class Cut { none, rows, columns };

enum class Init { normal, residual_normal, ones, zeros };

struct Parameter {
  std::string name;  ///< Hugging Face's.
  Role role = Role::embedding;
  Index rows = 0;
  Index cols = 0;  ///< 1 for a vector.
  bool is_vector = false;
  Cut cut = Cut::none;
  Index granule = 1;   ///< Rows or columns that stay in one slice, such as a group of heads.
  bool fused = false;  ///< In memory it continues the rows of the previous parameter.
  Init init = Init::normal;
  Index expert = -1;  ///< Its number in the layer, if it belongs to a routed expert.

  Index size() const { return rows * cols; }
};

/// The MLP's width is cut in runs of this many: 8 where it can be, as GPU products want.
Index mlp_granule(const ModelConfig& model);

/// The same for an MLP or an expert of this width.
Index mlp_granule(const ModelConfig& model, Index width);

/// Every parameter of a model, once; a tied head is the embedding.
class ParameterTable {
 public:
  explicit ParameterTable(const ModelConfig& model);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Parameter& operator[](Index index) const { return parameters_[index]; }
  Index size() const { return std::ssize(parameters_); }
  Index element_count() const;

  /// The elements that one token meets: all but those of the experts that it does not choose.
  Index active_element_count() const { return element_count() - idle_elements_; }

  /// Indices by byte-sorted name: the order in which all ranks walk a checkpoint.
  std::vector<Index> sorted() const;

  /// Indices of a unit's parameters.
  Range of_unit(UnitId unit) const { return units_[unit]; }
  int unit_count() const { return static_cast<int>(units_.size()); }

  /// The unit that lists a parameter first; so the embedding, for a tied matrix.
  UnitId unit_of(Index parameter) const;

  static UnitId embedding_unit() { return 0; }
  static UnitId layer_unit(Index layer) { return static_cast<UnitId>(layer) + 1; }
  UnitId norm_unit() const { return unit_count() - 2; }
  UnitId head_unit() const { return unit_count() - 1; }

  /// The layer with which a unit runs: the first for the embedding, the last for the norm and head.
  Index layer_of(UnitId unit) const;

  /// A unit of experts has each one's gate, up and down in turn.
  static constexpr Index kExpertParameters = 3;
  bool holds_experts(UnitId unit) const { return unit > layers_ && unit < norm_unit(); }

  /// The unit with the routed experts of a layer's unit.
  std::optional<UnitId> experts_of(UnitId unit) const;

 private:
  Index layers_;
  std::vector<Index> expert_layers_;
  Index idle_elements_ = 0;
  std::vector<Parameter> parameters_;
  std::vector<Range> units_;
};

}  // namespace anygrid
