#include "layer.hpp"

namespace anygrid {

void Layer::widen(StepShape& shape, const ModelSetup& setup, Index slice) const {
  attention_.widen(shape, setup, slice);
  feed_forward_->widen(shape, setup, slice);
}

LayerActivations Layer::allocate(ActivationPool& pool, const ModelSetup& setup) const {
  const Index hidden = setup.model().hidden;
  pool.next_layer();
  LayerActivations saved{
      .attention_input = pool.take(Recompute::selective, hidden),
      .middle = pool.take(Recompute::full, setup.dtype, setup.own_rows(), hidden),
      .mlp_input = pool.take(Recompute::selective, hidden),
      .slices = std::vector<SliceActivations>(setup.slices().size())};
  attention_.allocate(saved, pool, setup);
  feed_forward_->allocate(saved, pool, setup);
  return saved;
}

void Layer::forward(Index at, UnitPasses passes) const {
  begin_attention(at, passes);
  for (const UnitPass& pass : passes) {
    const LayerActivations& saved = pass.chunk.layers[at];
    const Tensor update = pass.rows(pass.scratch.update);
    finish_attention(at, pass);
    feed_forward_->forward(update, pass.rows(saved.mlp_input), saved, pass);
    pass.backend.add(pass.residual(at + 1), pass.own_rows(saved.middle), pass.tp.own(update));
  }
}

/// From x to the keys and values, which may then still be on their way to other CP ranks.
void Layer::begin_attention(Index at, UnitPasses passes) const {
  for (const UnitPass& pass : passes) {
    const LayerActivations& saved = pass.chunk.layers[at];
    const Tensor input = pass.rows(saved.attention_input);
    pass.backend.rms_norm(pass.tp.own(input), pass.residual(at),
                          pass.norm(pass.weights(Role::attention_norm)));
    pass.tp.start_gather(input);
    attention_.begin_forward(input, saved, pass);
  }
  passes[0].cp.start_gather(passes[0].batch, attention_.window());
}

/// On to `middle` and its norm, whose rows may then still be on their way to other TP ranks.
void Layer::finish_attention(Index at, const UnitPass& pass) const {
  const LayerActivations& saved = pass.chunk.layers[at];
  const Tensor update = pass.rows(pass.scratch.update);
  const Tensor mlp_input = pass.rows(saved.mlp_input);
  attention_.finish_forward(update, pass.rows(saved.attention_input), saved, pass);
  pass.backend.add_rms_norm(pass.tp.own(mlp_input), pass.own_rows(saved.middle), pass.residual(at),
                            pass.tp.own(update), pass.norm(pass.weights(Role::mlp_norm)));
  pass.tp.start_gather(mlp_input);
}

void Layer::backward(Index at, UnitPasses passes) const {
  const auto dresidual = [](const UnitPass& pass) { return pass.rows(pass.scratch.dresidual); };
  const auto dinput = [](const UnitPass& pass) { return pass.rows(pass.scratch.update); };
  const auto back_through_norm = [&](const UnitPass& pass, Tensor x, Role norm) {
    pass.normalise_backward(pass.tp.own(dresidual(pass)), Write::add, pass.tp.own(dinput(pass)), x,
                            norm);
  };
  const UnitPass& any = passes[0];
  if (any.setup.recompute == Recompute::full) {
    begin_attention(at, passes);
  } else {  // The keys are gathered again, behind the feed-forward block.
    for (const UnitPass& pass : passes) attention_.share_keys(pass.chunk.layers[at], pass);
    any.cp.start_gather(any.batch, attention_.window());
  }
  feed_forward_->begin_backward(at, passes);
  for (const UnitPass& pass : passes) {
    const LayerActivations& saved = pass.chunk.layers[at];
    if (pass.setup.recompute != Recompute::none) recompute(at, pass);
    pass.tp.gather(dresidual(pass));
    feed_forward_->backward(dinput(pass), dresidual(pass), pass.rows(saved.mlp_input), saved, pass);
    back_through_norm(pass, pass.own_rows(saved.middle), Role::mlp_norm);
    pass.tp.gather(dresidual(pass));
    attention_.begin_backward(dresidual(pass), saved, pass);
  }
  any.cp.start_sum(any.batch, attention_.window());
  for (const UnitPass& pass : passes)
    attention_.output_gradients(dresidual(pass), pass.chunk.layers[at], pass);
  for (const UnitPass& pass : passes) {
    const LayerActivations& saved = pass.chunk.layers[at];
    attention_.finish_backward(dinput(pass), pass.rows(saved.attention_input), saved, pass);
    back_through_norm(pass, pass.residual(at), Role::attention_norm);
  }
}

void Layer::recompute(Index at, const UnitPass& pass) const {
  const LayerActivations& saved = pass.chunk.layers[at];
  const Tensor mlp_input = pass.rows(saved.mlp_input);
  if (pass.setup.recompute == Recompute::full) {
    finish_attention(at, pass);  // `middle` is gone too, and needs the attention's output.
  } else {
    pass.normalise(pass.rows(saved.attention_input), pass.residual(at), Role::attention_norm);
    pass.normalise(mlp_input, pass.own_rows(saved.middle), Role::mlp_norm);
  }
  feed_forward_->recompute(mlp_input, saved, pass);
}

}  // namespace anygrid
