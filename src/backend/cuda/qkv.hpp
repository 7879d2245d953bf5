#pragma once

#include "../attention_forms.hpp"
#include "../attention_rules.hpp"
#include "anygrid/backend/backend.hpp"

namespace anygrid::cuda {

/// The queries, keys and values of an attention, or their gradients.
struct Qkv {
  Qkv() = default;
  Qkv(Tensor qkv, Tensor apart, const Attention& of)
      : q(qkv.col_range({0, of.heads * of.head_dim})) {
    const Tensor both = apart.empty() ? qkv.col_range({q.cols, qkv.cols}) : apart;
    k = both.col_range({0, both.cols / 2});
    v = both.col_range({both.cols / 2, both.cols});
  }

  static Qkv inputs(const Attention& of) { return {of.qkv, of.keys_values, of}; }
  static Qkv gradients(Tensor dqkv, const Attention& of) {
    return {dqkv, of.keys_values_gradient, of};
  }

  Qkv col_ranges(Range of_queries, Range of_keys) const {
    Qkv part;
    part.q = q.col_range(of_queries);
    part.k = k.col_range(of_keys);
    part.v = v.col_range(of_keys);
    return part;
  }

  Tensor q;
  Tensor k;
  Tensor v;
};

/// The sizes and masks of an attention. A window that hides nothing is none.
inline StepShape shape_of(const Attention& attention) {
  return {.dtype = attention.qkv.dtype,
          .tokens = attention.qkv.rows,
          .length = attention.length,
          .heads = attention.heads,
          .kv_heads = attention.kv_heads,
          .head_dim = attention.head_dim,
          .document_masking = !attention.document_starts.empty(),
          .deterministic = attention.deterministic,
          .window = attention.window < used_keys(attention) ? attention.window : 0,
          .keys = attention.keys_values.empty() ? 0 : used_keys(attention)};
}

/// An attention of that shape, whose tensors have no data.
inline Attention outline_of(const StepShape& shape) {
  const auto matrix = [&](DType dtype, Index cols) {
    return Tensor{nullptr, dtype, shape.tokens, cols, cols};
  };
  const Index masked = shape.document_masking ? shape.tokens : 0;
  const Index key_cols = 2 * shape.kv_heads * shape.head_dim;
  const Tensor apart{nullptr, shape.dtype, shape.keys, key_cols, key_cols};
  return {.qkv = matrix(shape.dtype, (shape.heads + 2 * shape.kv_heads) * shape.head_dim),
          .out = matrix(shape.dtype, shape.heads * shape.head_dim),
          .log_sums = matrix(DType::f32, shape.heads),
          .heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .head_dim = shape.head_dim,
          .length = shape.length,
          .window = shape.window,
          .document_starts = {nullptr, DType::i32, 1, masked, masked},
          .keys_values = apart,
          .query_offset = keys_of(shape) - shape.length,
          .deterministic = shape.deterministic,
          .keys_values_gradient = apart};
}

/// Some whole sequences of an attention, or whole documents if its log_sums lie token by token.
/// Keys that lie apart stay as they are.
inline Attention tokens_of(const Attention& attention, Range tokens) {
  Attention part = attention;
  part.qkv = attention.qkv.row_range(tokens);
  part.out = attention.out.row_range(tokens);
  part.log_sums = attention.log_sums.elements(tokens.scaled(attention.heads));
  if (!part.document_starts.empty()) part.document_starts = part.document_starts.elements(tokens);
  if (!part.host_document_starts.empty())
    part.host_document_starts = part.host_document_starts.subspan(tokens.begin, tokens.size());
  return part;
}

/// The same attention with only these rows of any keys that lie apart.
inline Attention with_key_rows(Attention attention, Range rows) {
  for (Tensor* keys : {&attention.keys_values, &attention.keys_values_gradient}) {
    if (!keys->empty()) *keys = keys->row_range(rows);
  }
  return attention;
}

/// Calls action(attention, its tokens) once, or for each sequence if the keys lie apart. Keys after
/// the last query are then left out: they may hold anything, and a weight of zero would not cancel
/// a NaN.
template <typename Action>
void for_each_run_of_keys(const Attention& attention, const Action& action) {
  if (attention.keys_values.empty()) return action(attention, Range{0, attention.qkv.rows});
  for (Index sequence = 0; sequence < attention.qkv.rows / attention.length; ++sequence) {
    const Range tokens = Range{sequence, sequence + 1}.scaled(attention.length);
    const Range rows =
        Range{0, used_keys(attention)}.shifted(sequence * keys_per_sequence(attention));
    action(with_key_rows(tokens_of(attention, tokens), rows), tokens);
  }
}

}  // namespace anygrid::cuda
