#include "layer.hpp"

namespace anygrid {

Layer::Layer(const ModelSetup& setup, Backend& backend, TensorParallel& tp,
             const ModelScratch& scratch)
    : setup_(setup), model_(setup.model()), backend_(backend), tp_(tp), scratch_(scratch) {
  // All layers are laid out alike.
  const auto find = [&](Role role, Index local = 0) {
    return find_place(setup, ParameterTable::layer_unit(0), role, local);
  };
  attention_norm_ = find(Role::attention_norm);
  mlp_norm_ = find(Role::mlp_norm);
  qk_norm_ = find(Role::q_norm);
  o_bias_ = find(Role::o_bias);
  down_bias_ = find(Role::down_bias);
  for (Index local = 0; local < setup.slices().size(); ++local) {
    const Index slice = setup.slices().begin + local;
    slices_.push_back({local, setup.heads(slice), setup.kv_heads(slice), find(Role::q, local),
                       find(Role::q_bias, local), find(Role::o, local), find(Role::gate, local),
                       find(Role::gate_bias, local), find(Role::down, local)});
  }
}

template <typename Action>
void Layer::for_queries_and_keys(const Slice& slice, const Action& action) const {
  const Index d = model_.head_dim;
  action(Range{0, slice.heads}.scaled(d), Range{0, d});
  action(Range{slice.heads, slice.heads + slice.kv_heads}.scaled(d), Range{d, 2 * d});
}

// Forward -----------------------------------------------------------------------------------------

void Layer::forward(Tensor y, const LayerPass& pass) {
  attend(pass);
  const Tensor update = pass.rows(scratch_.update);
  for (const Slice& slice : slices_) {
    gate_slice(pass, slice);
    const Tensor gated = pass.rows(pass.saved.slices[slice.local].gated);
    backend_.matmul(tp_.partial(update, slice.local), gated,
                    transposed(slice.down.in(pass.weights)), Write::replace);
  }
  add_bias(tp_.sum(update), pass, down_bias_);
  backend_.add(y, pass.middle(), tp_.own(update));
}

/// From x to `middle` and the MLP's input.
void Layer::attend(const LayerPass& pass) {
  normalise(pass.rows(pass.saved.attention_input), pass.x, norm(pass, attention_norm_));
  const Tensor update = pass.rows(scratch_.update);
  for (const Slice& slice : slices_) {
    attend_slice(pass, slice);
    const Tensor attended = pass.rows(pass.saved.slices[slice.local].attended);
    backend_.matmul(tp_.partial(update, slice.local), attended,
                    transposed(slice.o.in(pass.weights)), Write::replace);
  }
  add_bias(tp_.sum(update), pass, o_bias_);
  const Tensor mlp_input = pass.rows(pass.saved.mlp_input);
  backend_.add_rms_norm(tp_.own(mlp_input), pass.middle(), pass.x, tp_.own(update),
                        norm(pass, mlp_norm_));
  tp_.gather(mlp_input);
}

void Layer::attend_slice(const LayerPass& pass, const Slice& slice) {
  const SliceActivations& saved = pass.saved.slices[slice.local];
  const Tensor qkv = pass.rows(saved.qkv);
  const Tensor qk = qkv.col_range({0, (slice.heads + slice.kv_heads) * model_.head_dim});
  backend_.matmul(qkv, pass.rows(pass.saved.attention_input),
                  transposed(slice.qkv.in(pass.weights)), Write::replace);
  add_bias(qkv, pass, slice.qkv_bias);
  if (qk_norm_.exists()) {
    const Tensor raw = pass.rows(saved.raw_qk);
    const Norm both = norm(pass, qk_norm_);
    backend_.copy(raw, qk);
    for_queries_and_keys(slice, [&](Range heads, Range weight) {
      backend_.rms_norm(qk.col_range(heads), raw.col_range(heads),
                        {both.weight.elements(weight), both.epsilon});
    });
  }
  if (model_.uses_rope(pass.layer)) backend_.rope(qk, pass.batch.positions, scratch_.angles, false);
  backend_.attention(attention(pass, slice));
}

void Layer::gate_slice(const LayerPass& pass, const Slice& slice) {
  const SliceActivations& saved = pass.saved.slices[slice.local];
  const Tensor gate_up = pass.rows(saved.gate_up);
  backend_.matmul(gate_up, pass.rows(pass.saved.mlp_input),
                  transposed(slice.gate_up.in(pass.weights)), Write::replace);
  add_bias(gate_up, pass, slice.gate_up_bias);
  backend_.swiglu(pass.rows(saved.gated), gate_up);
}

// Backward ----------------------------------------------------------------------------------------

void Layer::backward(const Gradient& gradient, const LayerPass& pass) {
  recompute(pass);
  mlp_backward(gradient, pass);
  attention_backward(gradient, pass);
}

/// Restores the activations that later layers have overwritten, to the same bits.
void Layer::recompute(const LayerPass& pass) {
  if (setup_.recompute == Recompute::full) {
    attend(pass);
    for (const Slice& slice : slices_) gate_slice(pass, slice);
  } else if (setup_.recompute == Recompute::selective) {
    normalise(pass.rows(pass.saved.attention_input), pass.x, norm(pass, attention_norm_));
    normalise(pass.rows(pass.saved.mlp_input), pass.middle(), norm(pass, mlp_norm_));
    for (const SliceActivations& saved : pass.saved.slices)
      backend_.swiglu(pass.rows(saved.gated), pass.rows(saved.gate_up));
  }
}

void Layer::mlp_backward(const Gradient& gradient, const LayerPass& pass) {
  const Tensor dy = pass.rows(scratch_.dresidual);
  const Tensor dinput = pass.rows(scratch_.update);
  tp_.gather(dy);
  bias_backward(gradient, down_bias_, dy);
  for (const Slice& slice : slices_) {
    const SliceActivations& saved = pass.saved.slices[slice.local];
    const Tensor dgated = scratch_.dinner.matrix(dy.rows, saved.gated.cols);
    const Tensor dgate_up = pass.rows(saved.gate_up);
    backend_.matmul(slice.down.in(gradient.flat), transposed(dy), pass.rows(saved.gated),
                    gradient.write);
    backend_.matmul(dgated, dy, slice.down.in(pass.weights), Write::replace);
    backend_.swiglu_backward(dgate_up, dgated);
    backend_.matmul(tp_.partial(dinput, slice.local), dgate_up, slice.gate_up.in(pass.weights),
                    Write::replace);
  }
  tp_.start_sum(dinput);  // The weight gradients hide it.
  for (const Slice& slice : slices_) {
    const Tensor dgate_up = pass.rows(pass.saved.slices[slice.local].gate_up);
    backend_.matmul(slice.gate_up.in(gradient.flat), transposed(dgate_up),
                    pass.rows(pass.saved.mlp_input), gradient.write);
    bias_backward(gradient, slice.gate_up_bias, dgate_up);
  }
  tp_.norm_backward(tp_.own(dy), Write::add, mlp_norm_.in(gradient.flat), gradient.write,
                    tp_.finish_sum(dinput), pass.middle(), norm(pass, mlp_norm_));
}

void Layer::attention_backward(const Gradient& gradient, const LayerPass& pass) {
  const Tensor dy = pass.rows(scratch_.dresidual);
  const Tensor dinput = pass.rows(scratch_.update);
  tp_.gather(dy);
  bias_backward(gradient, o_bias_, dy);
  for (const Slice& slice : slices_) {
    const Tensor attended = pass.rows(pass.saved.slices[slice.local].attended);
    const Tensor dattended = scratch_.dinner.matrix(dy.rows, attended.cols);
    backend_.matmul(slice.o.in(gradient.flat), transposed(dy), attended, gradient.write);
    backend_.matmul(dattended, dy, slice.o.in(pass.weights), Write::replace);
    attend_slice_backward(dattended, pass, slice);
    backend_.matmul(tp_.partial(dinput, slice.local), pass.rows(scratch_.dqkv[slice.local]),
                    slice.qkv.in(pass.weights), Write::replace);
  }
  tp_.start_sum(dinput);
  for (const Slice& slice : slices_) {
    const Tensor dqkv = pass.rows(scratch_.dqkv[slice.local]);
    backend_.matmul(slice.qkv.in(gradient.flat), transposed(dqkv),
                    pass.rows(pass.saved.attention_input), gradient.write);
    bias_backward(gradient, slice.qkv_bias, dqkv);
  }
  const Tensor dnormalised = tp_.finish_sum(dinput);
  if (qk_norm_.exists())
    backend_.fold(qk_norm_.in(gradient.flat), tp_.gather_terms(qk_norm_.cols), gradient.write);
  tp_.norm_backward(tp_.own(dy), Write::add, attention_norm_.in(gradient.flat), gradient.write,
                    dnormalised, pass.x, norm(pass, attention_norm_));
}

/// Writes the slice's `dqkv`, and its term of the q/k norms' gradient.
void Layer::attend_slice_backward(Tensor dattended, const LayerPass& pass, const Slice& slice) {
  const Tensor dqkv = pass.rows(scratch_.dqkv[slice.local]);
  const Tensor dqk = dqkv.col_range({0, (slice.heads + slice.kv_heads) * model_.head_dim});
  backend_.attention_backward(dqkv, dattended, attention(pass, slice));
  if (model_.uses_rope(pass.layer)) backend_.rope(dqk, pass.batch.positions, scratch_.angles, true);
  if (!qk_norm_.exists()) return;
  const Tensor raw = pass.rows(pass.saved.slices[slice.local].raw_qk);
  const Tensor dweights = tp_.term(slice.local, qk_norm_.cols);
  const Norm both = norm(pass, qk_norm_);
  for_queries_and_keys(slice, [&](Range heads, Range weight) {
    const Tensor dheads = dqk.col_range(heads);
    backend_.rms_norm_backward(dheads, Write::replace, dweights.elements(weight), Write::replace,
                               dheads, raw.col_range(heads),
                               {both.weight.elements(weight), both.epsilon});
  });
}

// Shared by both passes ---------------------------------------------------------------------------

void Layer::normalise(Tensor whole, Tensor x, const Norm& norm) {
  backend_.rms_norm(tp_.own(whole), x, norm);
  tp_.gather(whole);
}

Norm Layer::norm(const LayerPass& pass, const Place& place) const {
  return {place.in(pass.weights), static_cast<float>(model_.norm_epsilon)};
}

Attention Layer::attention(const LayerPass& pass, const Slice& slice) const {
  const SliceActivations& saved = pass.saved.slices[slice.local];
  return {.qkv = pass.rows(saved.qkv),
          .out = pass.rows(saved.attended),
          .log_sums = pass.rows(saved.log_sums),
          .heads = slice.heads,
          .kv_heads = slice.kv_heads,
          .head_dim = model_.head_dim,
          .length = setup_.length,
          .window = model_.window(pass.layer),
          .document_starts = pass.batch.document_starts};
}

void Layer::add_bias(Tensor x, const LayerPass& pass, const Place& bias) {
  if (bias.exists()) backend_.add_bias(x, bias.in(pass.weights));
}

void Layer::bias_backward(const Gradient& gradient, const Place& bias, Tensor dy) {
  if (bias.exists()) backend_.fold(bias.in(gradient.flat), dy, gradient.write);
}

}  // namespace anygrid
