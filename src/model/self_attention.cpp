#include "self_attention.hpp"

#include "backend/attention_rules.hpp"

namespace anygrid {

/// One slice's weights, or their gradients.
struct SelfAttention::Parameters {
  Parameters(const UnitTensors& unit, Index slice)
      : qkv(unit(Role::q, slice)),
        qkv_bias(unit(Role::q_bias, slice)),
        qk_norm(unit(Role::q_norm)),
        o(unit(Role::o, slice)) {}
  Tensor qkv;       ///< [(heads + 2 kv_heads) d, hidden]
  Tensor qkv_bias;  ///< [1, (heads + 2 kv_heads) d]
  Tensor qk_norm;   ///< [1, 2 d]: for the queries, then the keys. All slices share it.
  Tensor o;         ///< [hidden, heads d]
};

struct SelfAttention::Activations {
  Range keys_and_values() const { return {keys.begin, attention.qkv.cols}; }

  /// Calls action(columns of qk, elements of the fused norm) for the queries, then the keys.
  template <typename Action>
  void for_queries_and_keys(const Action& action) const {
    action(queries, Range{0, 1}.scaled(attention.head_dim));
    action(keys, Range{1, 2}.scaled(attention.head_dim));
  }

  Attention attention;
  Tensor raw_qk;  ///< The queries and keys before their norms.
  Range queries;  ///< Columns of `attention.qkv`, and of `raw_qk`.
  Range keys;
};

double SelfAttention::flops_per_token(Index length) const {
  const double queries = 1.0 * model_.heads * model_.head_dim;
  const double keys = 1.0 * model_.kv_heads * model_.head_dim;
  return 6 * (2 * queries + 2 * keys) * model_.hidden + 12 * queries * mean_keys(length, window());
}

void SelfAttention::widen(StepShape& shape, const ModelSetup& setup, Index slice) const {
  shape.heads = std::max(shape.heads, setup.heads(slice));
  shape.kv_heads = std::max(shape.kv_heads, setup.kv_heads(slice));
  shape.head_dim = std::max(shape.head_dim, model_.head_dim);
  shape.window = std::max(shape.window, window());
  shape.every_layer_has_window &= window() > 0;
}

void SelfAttention::allocate(LayerActivations& saved, ActivationPool& pool,
                             const ModelSetup& setup) const {
  Index slice = setup.slices().begin;
  for (SliceActivations& buffers : saved.slices) {
    const Index heads = setup.heads(slice);
    const Index queries = heads * model_.head_dim;
    const Index keys = setup.kv_heads(slice++) * model_.head_dim;
    buffers.qkv = pool.take(Recompute::full, queries + 2 * keys);
    buffers.raw_qk = pool.take(Recompute::full, model_.qk_norm ? queries + keys : 0);
    buffers.attended = pool.take(Recompute::full, queries);
    buffers.log_sums = pool.take(Recompute::full, DType::f32, setup.tokens, heads);
  }
}

void SelfAttention::begin_forward(Tensor x, const LayerActivations& saved,
                                  const UnitPass& pass) const {
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Activations a = activations(saved, slice, pass);
    // Where keys travel, the queries are left to be computed meanwhile.
    const Index first = pass.setup.zigzag.is_cut() ? a.keys.begin : 0;
    project({first, a.attention.qkv.cols}, x, Parameters(pass.weights, slice), a, pass);
  }
  share_keys(saved, pass);
}

void SelfAttention::share_keys(const LayerActivations& saved, const UnitPass& pass) const {
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Activations a = activations(saved, slice, pass);
    pass.cp.share(a.attention.qkv.col_range(a.keys_and_values()), slice, pass.batch);
  }
}

void SelfAttention::finish_forward(Tensor y, Tensor x, const LayerActivations& saved,
                                   const UnitPass& pass) const {
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Activations a = activations(saved, slice, pass);
    if (pass.setup.zigzag.is_cut()) project(a.queries, x, Parameters(pass.weights, slice), a, pass);
    pass.cp.attend(pass.batch.kv_cache.empty() ? a.attention : extend_cache(a, pass), slice,
                   pass.batch);
  }
  pass.row_linear(y, saved, &SliceActivations::attended, Role::o, Role::o_bias);
}

void SelfAttention::begin_backward(Tensor dy, const LayerActivations& saved,
                                   const UnitPass& pass) const {
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Attention attention = activations(saved, slice, pass).attention;
    const Tensor dattended = pass.scratch.dinner.matrix(attention.out.rows, attention.out.cols);
    pass.input_gradient(dattended, dy, pass.weights(Role::o, slice));
    pass.cp.attend_backward(pass.rows(pass.scratch.dqkv[slice]), dattended, attention, slice,
                            pass.batch);
  }
}

void SelfAttention::output_gradients(Tensor dy, const LayerActivations& saved,
                                     const UnitPass& pass) const {
  pass.bias_gradient(pass.gradients(Role::o_bias), dy);
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    pass.weight_gradient(pass.gradients(Role::o, slice), dy,
                         activations(saved, slice, pass).attention.out);
  }
}

void SelfAttention::finish_backward(Tensor dx, Tensor x, const LayerActivations& saved,
                                    const UnitPass& pass) const {
  pass.cp.finish_sum(pass.scratch.dqkv, pass.batch);
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Parameters w(pass.weights, slice);
    const Activations a = activations(saved, slice, pass);
    const Tensor dqkv = pass.rows(pass.scratch.dqkv[slice]);
    const Tensor dqk = dqkv.col_range({0, a.keys.end});
    rotate(dqk, pass, /*inverse=*/true);
    if (model_.qk_norm) qk_norm_backward(dqk, pass.tp.term(slice, w.qk_norm.cols), w, a, pass);
    pass.input_gradient(pass.tp.partial(dx, slice), dqkv, w.qkv);
  }
  pass.tp.start_sum(dx);  // It overlaps with the remaining weight gradients.
  for (Index slice = 0; slice < pass.slices(); ++slice) {
    const Parameters dw(pass.gradients, slice);
    const Tensor dqkv = pass.rows(pass.scratch.dqkv[slice]);
    pass.weight_gradient(dw.qkv, dqkv, x);
    pass.bias_gradient(dw.qkv_bias, dqkv);
  }
  pass.tp.finish_sum(dx);
  const Tensor dnorms = pass.gradients(Role::q_norm);
  if (model_.qk_norm) pass.backend.fold(dnorms, pass.tp.gather_terms(dnorms.cols), pass.write);
}

SelfAttention::Activations SelfAttention::activations(const LayerActivations& saved, Index slice,
                                                      const UnitPass& pass) const {
  const SliceActivations& buffers = saved.slices[slice];
  const Index heads = pass.setup.heads(pass.setup.slices().begin + slice);
  const Index kv_heads = pass.setup.kv_heads(pass.setup.slices().begin + slice);
  return {.attention = {.qkv = pass.rows(buffers.qkv),
                        .out = pass.rows(buffers.attended),
                        .log_sums = pass.rows(buffers.log_sums),
                        .heads = heads,
                        .kv_heads = kv_heads,
                        .head_dim = model_.head_dim,
                        .length = pass.setup.length,
                        .window = window(),
                        .document_starts = pass.batch.document_starts,
                        .deterministic = pass.setup.deterministic,
                        .host_document_starts = pass.batch.host_document_starts},
          .raw_qk = pass.rows(buffers.raw_qk),
          .queries = Range{0, heads}.scaled(model_.head_dim),
          .keys = Range{heads, heads + kv_heads}.scaled(model_.head_dim)};
}

void SelfAttention::project(Range columns, Tensor x, const Parameters& w, const Activations& a,
                            const UnitPass& pass) const {
  const Tensor qkv = a.attention.qkv;
  pass.column_linear(qkv.col_range(columns), x, w.qkv.row_range(columns),
                     w.qkv_bias.empty() ? Tensor{} : w.qkv_bias.elements(columns));
  const Range qk = intersect(columns, {0, a.keys.end});
  if (model_.qk_norm) {
    pass.backend.copy(a.raw_qk.col_range(qk), qkv.col_range(qk));
    a.for_queries_and_keys([&](Range heads, Range weight) {
      if (!qk.contains(heads.begin)) return;
      pass.backend.rms_norm(qkv.col_range(heads), a.raw_qk.col_range(heads),
                            pass.norm(w.qk_norm.elements(weight)));
    });
  }
  rotate(qkv.col_range(qk), pass, /*inverse=*/false);
}

Attention SelfAttention::extend_cache(const Activations& a, const UnitPass& pass) const {
  const Range positions = Range{0, pass.batch.size()}.shifted(pass.batch.cached);
  Attention attention = a.attention;
  attention.length = positions.size();
  attention.query_offset = positions.begin;
  attention.keys_values = pass.batch.kv_cache[layer_];
  pass.backend.copy(attention.keys_values.row_range(positions),
                    attention.qkv.col_range(a.keys_and_values()));
  return attention;
}

void SelfAttention::rotate(Tensor qk, const UnitPass& pass, bool inverse) const {
  if (model_.uses_rope(layer_))
    pass.backend.rope(qk, pass.batch.positions, pass.scratch.angles, inverse);
}

void SelfAttention::qk_norm_backward(Tensor dqk, Tensor dnorms, const Parameters& w,
                                     const Activations& a, const UnitPass& pass) {
  a.for_queries_and_keys([&](Range heads, Range weight) {
    const Tensor dheads = dqk.col_range(heads);
    pass.backend.rms_norm_backward(dheads, Write::replace, dnorms.elements(weight), Write::replace,
                                   dheads, a.raw_qk.col_range(heads),
                                   pass.norm(w.qk_norm.elements(weight)));
  });
}

}  // namespace anygrid
