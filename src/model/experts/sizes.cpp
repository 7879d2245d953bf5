#include "sizes.hpp"

namespace anygrid {
namespace {

ExpertRows allocate_rows(Arena& arena, Use use, const ModelSetup& setup, Index rows) {
  const auto take = [&] { return arena.take(use, setup.dtype, rows, setup.model().hidden); };
  ExpertRows buffers{.x = take(), .dy = take()};
  for (Index slice = 0; slice < setup.slices().size(); ++slice) {
    buffers.results.push_back(take());
    buffers.dots.push_back(arena.take(use, DType::f32, rows, 1));
  }
  return buffers;
}

}  // namespace

ExpertSizes::ExpertSizes(const ModelSetup& setup)
    : tokens(setup.tokens),
      sequences(
          ceil_div(tokens, setup.zigzag.is_cut() ? setup.zigzag.most_tokens() : setup.length)),
      count(setup.model().experts.count),
      per_token(setup.model().experts.per_token),
      shared(setup.model().experts.shared_width > 0 ? 1 : 0),
      ep_rank(setup.layout.factors().ep_rank(setup.point.dp)),
      own(setup.layout.experts_of(ep_rank)),
      tiles(setup.device, tokens) {}

ExpertBuffers allocate_experts(Arena& arena, const ModelSetup& setup) {
  const Index widest = std::ranges::max(setup.step_shape().expert_widths);
  if (widest == 0) return {};
  const ExpertSizes sizes(setup);
  const auto take = [&](DType dtype, Index rows, Index cols) {
    return arena.take(Use::scratch, dtype, rows, cols);
  };
  ExpertBuffers buffers{.home = allocate_rows(arena, Use::scratch, setup, sizes.home_rows()),
                        .gate_up = take(setup.dtype, sizes.tiles.rows, 2 * widest),
                        .gated = take(setup.dtype, sizes.tiles.rows, widest),
                        .dgated = take(setup.dtype, sizes.tiles.rows, widest),
                        .row_weights = take(DType::f32, sizes.home_rows(), 1),
                        .dots = take(DType::f32, sizes.tokens, sizes.slots()),
                        .loads = take(DType::f32, sizes.sequences, sizes.count),
                        .balance = take(DType::f64, 1, 1)};
  if (setup.dtype != DType::f32)
    buffers.dlogits = take(setup.dtype, sizes.tokens, sizes.count + sizes.shared);
  for (int guest = 0; guest < std::min(setup.layout.factors().ep - 1, 2); ++guest) {
    buffers.guests.push_back(
        allocate_rows(arena, Use::communication, setup, sizes.most_rows(sizes.own.size())));
  }
  return buffers;
}

}  // namespace anygrid
