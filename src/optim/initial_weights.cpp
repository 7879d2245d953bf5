#include "anygrid/optim/initial_weights.hpp"

#include <cmath>

#include "anygrid/core/random.hpp"

namespace anygrid {
namespace {

constexpr Index kBufferElements = Index{1} << 20;

void draw_box(std::span<float> out, const Config& config, const Parameter& parameter,
              const Box& box, int threads) {
  if (parameter.init == Init::ones || parameter.init == Init::zeros) {
    std::fill(out.begin(), out.end(), parameter.init == Init::ones ? 1.0F : 0.0F);
    return;
  }
  double deviation = config.init.deviation;
  if (parameter.init == Init::residual_normal && config.init.scale_by_layers) {
    deviation /= std::sqrt(2.0 * static_cast<double>(config.model.layers));
  }
  const RandomSequence random(config.general.seed, parameter.name);
  const Index width = box.cols.size();
#pragma omp parallel for num_threads(threads) if (box.size() > kBufferElements / 4)
  for (Index row = box.rows.begin; row < box.rows.end; ++row) {
    random.fill_normal(out.subspan((row - box.rows.begin) * width, width),
                       row * parameter.cols + box.cols.begin, deviation);
  }
}

}  // namespace

void draw_initial_weights(const Config& config, const ParameterTable& table, const RankState& state,
                          Backend& backend, int threads) {
  std::vector<float> buffer;
  for (const UnitState& unit : state) {
    for (Index first = unit.shard.begin; first < unit.shard.end; first += kBufferElements) {
      for (const Piece& piece :
           unit.layout.pieces(intersect(unit.shard, {first, first + kBufferElements}))) {
        buffer.resize(piece.box.size());
        draw_box(buffer, config, table[piece.parameter], piece.box, threads);
        backend.upload(unit[Slot::weights].part(piece.flat()), view_of(buffer));
      }
    }
  }
}

}  // namespace anygrid
