#include <cmath>
#include <numeric>

#include "anygrid/core/text.hpp"
#include "anygrid/interop/generate.hpp"
#include "anygrid/model/rope.hpp"

namespace anygrid {
namespace {

/// A prompt goes through the model in runs of this many tokens.
constexpr Index kRunTokens = 128;

/// Turns the scaled scores of the `visible` keys into weights that sum to 1, and the rest into 0.
void masked_softmax(std::span<float> scores, Range visible, float scale) {
  const std::span<float> seen = scores.subspan(visible.begin, visible.size());
  const float largest = *std::max_element(seen.begin(), seen.end());
  double sum = 0;
  for (float& score : seen) {
    score = std::exp((score - largest) * scale);
    sum += score;
  }
  for (float& score : seen) score = static_cast<float>(score / sum);
  std::fill(scores.begin(), seen.begin(), 0.0F);
  std::fill(seen.end(), scores.end(), 0.0F);
}

}  // namespace

Decoder::Decoder(const StoredModel& stored, Index length, Backend& cpu)
    : model_(stored.model()), table_(model_), backend_(cpu) {
  const Index bytes = carve(nullptr, length);
  memory_ = backend_.allocate(bytes);
  if (!memory_) {
    throw RunError("the model and the keys of {} need {} of memory; use a node that has it",
                   plural(length, "token"), format_bytes(bytes));
  }
  carve(memory_.get(), length);
  backend_.prepare({.tokens = kRunTokens,
                    .length = kRunTokens,
                    .hidden = model_.hidden,
                    .heads = model_.heads,
                    .kv_heads = model_.kv_heads,
                    .head_dim = model_.head_dim,
                    .intermediate = model_.intermediate,
                    .vocabulary = model_.vocabulary});
  angles_ = rope_angles(model_, length);
  for (Index parameter = 0; parameter < table_.size(); ++parameter) {
    stored.stream(parameter, [&](Index first, std::span<const float> values) {
      std::copy(values.begin(), values.end(), weights_[parameter].as<float>() + first);
    });
  }
}

/// Lays out every tensor from `memory` on, and returns their bytes.
Index Decoder::carve(std::byte* memory, Index length) {
  const Tensor all{.data = memory};
  Index used = 0;
  const auto take = [&](Index rows, Index cols) {
    return all.matrix(rows, cols, std::exchange(used, used + round_up(rows * cols, 64)));
  };
  weights_.clear();
  for (const Parameter& one : table_.parameters()) {
    weights_.push_back(one.is_vector ? take(1, one.rows) : take(one.rows, one.cols));
  }
  for (std::vector<Tensor>* cache : {&keys_, &values_}) {
    cache->resize(model_.layers);
    for (Tensor& layer : *cache) layer = take(length, model_.kv_heads * model_.head_dim);
  }
  Buffers& b = buffers_;
  for (Tensor* one : {&b.x, &b.normed, &b.update}) *one = take(kRunTokens, model_.hidden);
  for (Tensor* one : {&b.queries, &b.attended, &b.raw}) {
    *one = take(kRunTokens, model_.heads * model_.head_dim);
  }
  b.gate_up = take(kRunTokens, 2 * model_.intermediate);
  b.gated = take(kRunTokens, model_.intermediate);
  b.scores = take(kRunTokens, length);
  b.logits = take(1, model_.vocabulary);
  return used * size_of(DType::f32);
}

/// Empty if the model has no such parameter.
Tensor Decoder::weight(UnitId unit, Role role) const {
  for (Index index = table_.of_unit(unit).begin; index < table_.of_unit(unit).end; ++index) {
    if (table_[index].role == role) return weights_[index];
  }
  return {};
}

Norm Decoder::norm(UnitId unit, Role role) const {
  return {weight(unit, role), static_cast<float>(model_.norm_epsilon)};
}

void Decoder::linear(Tensor out, Tensor in, UnitId unit, Role matrix, Role bias) {
  backend_.matmul(out, in, transposed(weight(unit, matrix)), Write::replace);
  if (!weight(unit, bias).empty()) backend_.add_bias(out, weight(unit, bias));
}

std::span<const float> Decoder::feed(std::span<const std::int32_t> tokens) {
  ensure(!tokens.empty() && seen_ + std::ssize(tokens) <= keys_[0].rows, "the tokens fit");
  Index count = 0;
  for (; !tokens.empty(); tokens = tokens.subspan(count), seen_ += count) {
    count = std::min(std::ssize(tokens), kRunTokens);
    std::vector<std::int32_t> positions(count);
    std::iota(positions.begin(), positions.end(), seen_);
    backend_.embed(buffers_.x.first_rows(count), weights_.front(),
                   view_of(tokens).elements({0, count}), {0, model_.vocabulary});
    for (Index layer = 0; layer < model_.layers; ++layer) run_layer(layer, view_of(positions));
  }
  const Tensor last = buffers_.normed.first_rows(1);
  backend_.rms_norm(last, buffers_.x.row_range({count - 1, count}),
                    norm(table_.norm_unit(), Role::final_norm));
  const Tensor head = weights_[table_.of_unit(table_.head_unit()).begin];
  backend_.matmul(buffers_.logits, last, transposed(head), Write::replace);
  return {buffers_.logits.as<float>(), static_cast<std::size_t>(model_.vocabulary)};
}

void Decoder::run_layer(Index layer, Tensor positions) {
  const UnitId unit = ParameterTable::layer_unit(layer);
  const Index count = positions.size();
  const Range fresh{seen_, seen_ + count};
  const Tensor x = buffers_.x.first_rows(count);
  const Tensor normed = buffers_.normed.first_rows(count);
  const Tensor update = buffers_.update.first_rows(count);
  const Tensor angles = view_of(angles_).matrix(keys_[0].rows, model_.head_dim);
  const auto rotated = [&](Tensor out, Role matrix, Role bias, Role head_norm) {
    const Tensor raw = model_.qk_norm ? buffers_.raw.matrix(count, out.cols) : out;
    linear(raw, normed, unit, matrix, bias);
    if (model_.qk_norm) backend_.rms_norm(out, raw, norm(unit, head_norm));
    if (model_.uses_rope(layer)) backend_.rope(out, positions, angles, false);
  };

  backend_.rms_norm(normed, x, norm(unit, Role::attention_norm));
  rotated(buffers_.queries.first_rows(count), Role::q, Role::q_bias, Role::q_norm);
  rotated(keys_[layer].row_range(fresh), Role::k, Role::k_bias, Role::k_norm);
  linear(values_[layer].row_range(fresh), normed, unit, Role::v, Role::v_bias);
  attend(layer, count);
  linear(update, buffers_.attended.first_rows(count), unit, Role::o, Role::o_bias);
  backend_.add(x, x, update);

  const Tensor gate_up = buffers_.gate_up.first_rows(count);
  const Tensor gated = buffers_.gated.first_rows(count);
  const Range gate{0, model_.intermediate};
  backend_.rms_norm(normed, x, norm(unit, Role::mlp_norm));
  linear(gate_up.col_range(gate), normed, unit, Role::gate, Role::gate_bias);
  linear(gate_up.col_range(gate.shifted(gate.end)), normed, unit, Role::up, Role::up_bias);
  backend_.swiglu(gated, gate_up);
  linear(update, gated, unit, Role::down, Role::down_bias);
  backend_.add(x, x, update);
}

/// The `count` new queries attend to the cache, which already has their own keys and values.
void Decoder::attend(Index layer, Index count) {
  const Index d = model_.head_dim;
  const Index window = model_.window(layer);
  const auto first_visible = [&](Index position) {
    return window == 0 ? 0 : std::max<Index>(position + 1 - window, 0);
  };
  const Range past{first_visible(seen_), seen_ + count};
  const Tensor scores = buffers_.scores.matrix(count, past.size());
  for (Index head = 0; head < model_.heads; ++head) {
    const Range own = Range{head, head + 1}.scaled(d);
    const Range shared = Range{0, d}.shifted(head / (model_.heads / model_.kv_heads) * d);
    backend_.matmul(scores, buffers_.queries.first_rows(count).col_range(own),
                    transposed(keys_[layer].row_range(past).col_range(shared)), Write::replace);
    for (Index row = 0; row < count; ++row) {
      masked_softmax({scores.row<float>(row), static_cast<std::size_t>(past.size())},
                     Range{first_visible(seen_ + row), seen_ + row + 1}.shifted(-past.begin),
                     1 / std::sqrt(static_cast<float>(d)));
    }
    backend_.matmul(buffers_.attended.first_rows(count).col_range(own), scores,
                    values_[layer].row_range(past).col_range(shared), Write::replace);
  }
}

}  // namespace anygrid
