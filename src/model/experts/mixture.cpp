// The sparse mixture of experts (Shazeer et al. 2017, arXiv:1701.06538), as in Mixtral and Qwen:
// y = sum of weight_e(x) expert_e(x), over the k experts that the router chooses and a shared one.
// All TP ranks route alike, and each runs its slices of every expert.
#include "experts.hpp"
#include "model/feed_forward.hpp"

namespace anygrid {
namespace {

Tensor as_column(Tensor matrix) {
  return matrix.matrix(matrix.size(), 1);
}

class Mixture final : public FeedForward {
 public:
  Mixture(const ModelConfig& model, Index layer) : model_(model), layer_(layer) {}

  double flops_per_token() const override {
    const ExpertsConfig& experts = model_.experts;
    const Index widths = experts.per_token * experts.width + experts.shared_width;
    return 6.0 * model_.hidden * (3 * widths + experts.count + (experts.shared_width > 0 ? 1 : 0));
  }

  void widen(StepShape& shape, const ModelSetup& setup, Index slice) const override {
    const Index last = setup.slices().end - 1;
    shape.expert_widths = {setup.part_of_width(model_.experts.width, slice),
                           setup.part_of_width(model_.experts.width, last),
                           setup.part_of_width(model_.experts.shared_width, slice),
                           setup.part_of_width(model_.experts.shared_width, last)};
  }

  void allocate(LayerActivations& saved, ActivationPool& pool,
                const ModelSetup& setup) const override {
    const ExpertSizes sizes(setup);
    saved.routing = {
        .scores = pool.keep(DType::f32, sizes.tokens, sizes.count + sizes.shared),
        .choices = pool.keep(DType::i32, sizes.tokens, sizes.per_token),
        .weights = pool.keep(DType::f32, sizes.tokens, sizes.slots()),
        .maps = pool.keep(DType::i32, 1,
                          RowMaps::elements(sizes.home_rows(), sizes.tokens, sizes.slots()))};
    if (setup.recompute == Recompute::full) return;
    const bool keeps_routed = setup.layout.factors().ep <= kMostRanksThatKeep;
    for (Index slice = setup.slices().begin; SliceActivations & buffers : saved.slices) {
      buffers.gate_up = pool.keep(setup.dtype, sizes.tiles.padded(sizes.tokens),
                                  2 * setup.part_of_width(model_.experts.shared_width, slice));
      if (keeps_routed) {
        buffers.routed_gate_up = pool.keep(setup.dtype, sizes.most_rows(sizes.own.size()),
                                           2 * setup.part_of_width(model_.experts.width, slice));
      }
      ++slice;
    }
  }

  void forward(Tensor y, Tensor x, const LayerActivations& saved,
               const UnitPass& pass) const override {
    Experts& experts = *pass.experts;
    const ExpertRows& home = experts.buffers.home;
    const Routing routing = routing_of(saved, pass);
    pass.column_linear(routing.scores, x, pass.weights(Role::router), {});
    pass.backend.route(routing);
    experts.dispatcher.sort(saved.routing, pass.batch);
    const RowMaps maps = experts.dispatcher.maps(saved.routing, x.rows);
    pass.backend.gather_rows(home.x.first_rows(maps.token_of_row.rows), x, maps.token_of_row, {});
    experts.parallel.run(Pass::forward, saved, pass);
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      pass.backend.gather_rows(pass.tp.partial(y, slice), home.results[slice], maps.row_of_slot,
                               routing.weights);
    }
    pass.tp.sum(y);
  }

  // The backward pass recomputes what it needs, a tile at a time.
  void recompute(Tensor x, const LayerActivations& /*saved*/, const UnitPass& pass) const override {
    pass.tp.multiply_gathered(x.rows, [](Range) {});
  }

  void begin_backward(Index at, UnitPasses passes) const override {
    passes[0].experts->balance.begin_backward(layer_, at, passes);
  }

  void backward(Tensor dx, Tensor dy, Tensor x, const LayerActivations& saved,
                const UnitPass& pass) const override {
    Experts& experts = *pass.experts;
    const ExpertRows& home = experts.buffers.home;
    const Routing routing = routing_of(saved, pass);
    const RowMaps maps = experts.dispatcher.maps(saved.routing, x.rows);
    const Index rows = maps.token_of_row.rows;
    const Tensor weights = experts.buffers.row_weights.first_rows(rows);
    pass.backend.gather_rows(weights, as_column(routing.weights), maps.slot_of_row, {});
    pass.backend.gather_rows(home.x.first_rows(rows), x, maps.token_of_row, {});
    pass.backend.gather_rows(home.dy.first_rows(rows), dy, maps.token_of_row, weights);
    experts.parallel.run(Pass::backward, saved, pass);
    for (Index slice = 0; slice < pass.slices(); ++slice)
      pass.backend.gather_rows(pass.tp.partial(dx, slice), home.results[slice], maps.row_of_slot,
                               {});

    const Tensor dlogits = logit_gradients(routing, maps, pass);
    // The router is not cut, so the first slice's term of dx has its share.
    if (pass.setup.slices().begin == 0)
      pass.backend.matmul(pass.tp.partial(dx, 0), dlogits, pass.weights(Role::router), Write::add);
    pass.tp.start_sum(dx);
    pass.weight_gradient(pass.gradients(Role::router), dlogits, x);
    pass.tp.finish_sum(dx);
  }

  void serve(Pass direction, const LayerActivations& saved, const UnitPass& pass) const override {
    if (direction == Pass::forward) pass.experts->dispatcher.sort(saved.routing, pass.batch);
    pass.experts->parallel.run(direction, saved, pass);
  }

 private:
  Routing routing_of(const LayerActivations& saved, const UnitPass& pass) const {
    return {pass.rows(saved.routing.scores), pass.rows(saved.routing.choices),
            pass.rows(saved.routing.weights), model_.experts.normalises};
  }

  /// In the compute type. They need each slot's dot product, summed over all slices.
  static Tensor logit_gradients(const Routing& routing, const RowMaps& maps, const UnitPass& pass) {
    const ExpertBuffers& buffers = pass.experts->buffers;
    const Index slots = routing.weights.size();
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      pass.backend.gather_rows(as_column(pass.tp.term(slice, slots)), buffers.home.dots[slice],
                               as_column(maps.row_of_slot), {});
    }
    pass.backend.fold(buffers.dots.matrix(1, slots), pass.tp.gather_terms(slots), Write::replace);
    pass.backend.route_backward(routing, pass.rows(buffers.dots),
                                pass.experts->balance.loss(maps.sequences));
    if (buffers.dlogits.empty()) return routing.scores;
    pass.backend.copy(pass.rows(buffers.dlogits), routing.scores);
    return pass.rows(buffers.dlogits);
  }

  const ModelConfig& model_;
  Index layer_;
};

}  // namespace

std::unique_ptr<FeedForward> make_mixture(const ModelConfig& model, Index layer) {
  return std::make_unique<Mixture>(model, layer);
}

}  // namespace anygrid
