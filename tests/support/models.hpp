#pragma once

#include "anygrid/config/config.hpp"
#include "anygrid/core/random.hpp"

namespace anygrid::test {

/// Seeded draws for property tests.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed, "dice") {}

  /// From `least` to `most`, both included.
  int roll(Index least, Index most) {
    return static_cast<int>(least +
                            static_cast<Index>(random_.bits(drawn_++) % (most - least + 1)));
  }
  bool flip() { return roll(0, 1) == 1; }

 private:
  RandomSequence random_;
  Index drawn_ = 0;
};

/// A tiny model of awkward sizes, with a random choice of the optional features.
inline ModelConfig random_model(Dice& dice) {
  ModelConfig model;
  model.kv_heads = dice.roll(1, 6);
  model.heads = model.kv_heads * dice.roll(1, 3);
  model.head_dim = 2 * dice.roll(1, 5);
  model.hidden = dice.roll(5, 37);
  model.intermediate = dice.roll(6, 45);
  model.vocabulary = dice.roll(6, 90);
  model.layers = dice.roll(1, 7);
  model.tied = dice.flip();
  model.qkv_bias = dice.flip();
  model.output_bias = dice.flip();
  model.mlp_bias = dice.flip();
  model.qk_norm = dice.flip();
  model.no_rope_interval = dice.roll(0, 3);
  if (dice.flip()) model.windows.assign(model.layers, dice.roll(1, 6));
  return model;
}

/// Gives at least one of its layers experts.
inline void add_random_experts(Dice& dice, ModelConfig& model) {
  ExpertsConfig& experts = model.experts;
  experts.count = dice.roll(1, 8);
  experts.per_token = dice.roll(1, std::min<Index>(experts.count, 3));
  experts.width = dice.roll(6, 19);
  experts.shared_width = dice.flip() ? dice.roll(6, 19) : 0;
  experts.normalises = dice.flip();
  experts.balance_coefficient = 0.3;
  const Index sparse = dice.roll(0, model.layers - 1);
  for (Index layer = 0; layer < model.layers; ++layer) {
    if (layer != sparse && dice.roll(0, 2) == 0) experts.dense_layers.push_back(layer);
  }
  model.mlp_bias = false;
}

inline ModelConfig llama_405b_model() {
  return {.hidden = 16384,
          .intermediate = 53248,
          .layers = 126,
          .heads = 128,
          .kv_heads = 8,
          .head_dim = 128,
          .vocabulary = 128256};
}

}  // namespace anygrid::test
