// The SwiGLU feed-forward network (Shazeer 2020, arXiv:2002.05202): y = down(silu(gate(x)) *
// up(x)).
#include "feed_forward.hpp"

namespace anygrid {
namespace {

class Mlp final : public FeedForward {
 public:
  explicit Mlp(const ModelConfig& model) : model_(model) {}

  double flops_per_token() const override { return 6.0 * 3 * model_.hidden * model_.intermediate; }

  void widen(StepShape& shape, const ModelSetup& setup, Index slice) const override {
    shape.intermediate = std::max(shape.intermediate, setup.intermediate(slice));
  }

  void allocate(LayerActivations& saved, ActivationPool& pool,
                const ModelSetup& setup) const override {
    Index slice = setup.slices().begin;
    for (SliceActivations& buffers : saved.slices) {
      const Index width = setup.intermediate(slice++);
      buffers.gate_up = pool.take(Recompute::full, 2 * width);
      buffers.gated = pool.take(Recompute::selective, width);
    }
  }

  void forward(Tensor y, Tensor x, const LayerActivations& saved,
               const UnitPass& pass) const override {
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      const Parameters w(pass.weights, slice);
      const Activations a(saved, slice, pass);
      pass.column_linear(a.gate_up, x, w.gate_up, w.gate_up_bias);
      pass.backend.swiglu(a.gated, a.gate_up);
    }
    pass.row_linear(y, saved, &SliceActivations::gated, Role::down, Role::down_bias);
  }

  void recompute(Tensor x, const LayerActivations& saved, const UnitPass& pass) const override {
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      const Parameters w(pass.weights, slice);
      const Activations a(saved, slice, pass);
      if (pass.setup.recompute == Recompute::full)
        pass.column_linear(a.gate_up, x, w.gate_up, w.gate_up_bias);
      pass.backend.swiglu(a.gated, a.gate_up);
    }
  }

  void backward(Tensor dx, Tensor dy, Tensor x, const LayerActivations& saved,
                const UnitPass& pass) const override {
    pass.bias_gradient(pass.gradients(Role::down_bias), dy);
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      const Parameters w(pass.weights, slice);
      const Parameters dw(pass.gradients, slice);
      const Activations a(saved, slice, pass);
      const Tensor dgated = pass.scratch.dinner.matrix(a.gated.rows, a.gated.cols);
      const Tensor dgate_up = a.gate_up;
      pass.weight_gradient(dw.down, dy, a.gated);
      pass.input_gradient(dgated, dy, w.down);
      pass.backend.swiglu_backward(dgate_up, dgated);
      pass.input_gradient(pass.tp.partial(dx, slice), dgate_up, w.gate_up);
    }
    pass.tp.start_sum(dx);  // It overlaps with the remaining weight gradients.
    for (Index slice = 0; slice < pass.slices(); ++slice) {
      const Parameters dw(pass.gradients, slice);
      const Tensor dgate_up = Activations(saved, slice, pass).gate_up;
      pass.weight_gradient(dw.gate_up, dgate_up, x);
      pass.bias_gradient(dw.gate_up_bias, dgate_up);
    }
    pass.tp.finish_sum(dx);
  }

 private:
  /// One slice's weights, or their gradients.
  struct Parameters {
    Parameters(const UnitTensors& unit, Index slice)
        : gate_up(unit(Role::gate, slice)),
          gate_up_bias(unit(Role::gate_bias, slice)),
          down(unit(Role::down, slice)) {}
    Tensor gate_up;       ///< [2 width, hidden]
    Tensor gate_up_bias;  ///< [1, 2 width]
    Tensor down;          ///< [hidden, width]
  };

  struct Activations {
    Activations(const LayerActivations& saved, Index slice, const UnitPass& pass)
        : gate_up(pass.rows(saved.slices[slice].gate_up)),
          gated(pass.rows(saved.slices[slice].gated)) {}
    Tensor gate_up;  ///< [T, 2 width]; the backward pass overwrites it with its gradient.
    Tensor gated;    ///< [T, width]
  };

  const ModelConfig& model_;
};

}  // namespace

std::unique_ptr<FeedForward> make_mlp(const ModelConfig& model) {
  return std::make_unique<Mlp>(model);
}

}  // namespace anygrid
