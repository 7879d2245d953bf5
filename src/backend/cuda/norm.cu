#include "../cuda_sizes.hpp"
#include "launch.cuh"

namespace anygrid::cuda::kernels {
namespace {

/// A run is what is normalised on its own: `width` neighbouring columns of one row.
struct Runs {
  Runs(Tensor x, const Norm& norm)
      : width(norm.weight.cols),
        per_row(x.cols / width),
        count(x.rows * per_row),
        epsilon(norm.epsilon),
        team(Team::for_row(width)) {}

  /// Beyond the last run this has no columns, so that its team only joins the reductions.
  template <typename T>
  __device__ Matrix<T> of(const Matrix<T>& x, Index run) const {
    if (run >= count || x.cols == 0) return {x.data, 1, 0, 0};
    return x.piece(run / per_row, run % per_row * width, width);
  }

  __device__ float inverse_rms(float my_squares) const {
    return rsqrtf(team.sum(my_squares) / static_cast<float>(width) + epsilon);
  }

  Index width;
  Index per_row;
  Index count;
  float epsilon;
  Team team;
};

template <typename T>
__device__ float plus_squares(float sum, const Pack<T>& values) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) sum = fmaf(values[i], values[i], sum);
  return sum;
}

// A thread reads again only what it has itself read or written, which the cache then holds.
template <typename T>
__global__ void rms_norm_kernel(Matrix<T> outs, Matrix<T> sums, Matrix<T> as, Matrix<T> bs,
                                Matrix<T> weight, Runs runs) {
  const Team& team = runs.team;
  const Matrix<T> a = runs.of(as, team.number());
  const Matrix<T> b = runs.of(bs, team.number());
  const Matrix<T> x = runs.of(sums, team.number());
  const Matrix<T> out = runs.of(outs, team.number());
  float squares = 0;
  for (Index col = team.first_col(); col < x.cols; col += team.step()) {
    Pack<T> values = a.load(0, col);
    if (b.cols > 0) {
      const auto right = b.load(0, col);
      values = Pack<T>::rounded(each([&](int i) { return values[i] + right[i]; }));
      x.store(0, col, values);
    }
    squares = plus_squares(squares, values);
  }
  const float scale = runs.inverse_rms(squares);
  for (Index col = team.first_col(); col < x.cols; col += team.step()) {
    const auto values = x.load(0, col);
    const auto w = weight.load(0, col);
    out.fill(0, col, [&](int i) { return values[i] * scale * w[i]; });
  }
}

/// With r = 1 / rms(x): dx = r (dy w - x r^2 mean(dy w x)), and each run adds dy x r to dweight.
/// A team takes kNormRowsPerTeam runs, and sums their part of dweight in its row of `partials`.
template <typename T>
__global__ void rms_norm_backward_kernel(Matrix<T> dxs, Write write_dx, Matrix<float> partials,
                                         Matrix<T> dys, Matrix<T> xs, Matrix<T> weight, Runs runs) {
  const Team& team = runs.team;
  const Matrix<float> partial = partials.piece(team.number(), 0, runs.width);
  for (Index col = team.first_col(); col < runs.width; col += team.step()) {
    partial.store(0, col, Pack<float>{});
  }
  for (Index turn = 0; turn < kNormRowsPerTeam; ++turn) {
    const Index run = team.number() * kNormRowsPerTeam + turn;
    const Matrix<T> x = runs.of(xs, run);
    const Matrix<T> dy = runs.of(dys, run);
    const Matrix<T> dx = runs.of(dxs, run);
    float squares = 0;
    float products = 0;
    for (Index col = team.first_col(); col < x.cols; col += team.step()) {
      const auto values = x.load(0, col);
      const auto d = dy.load(0, col);
      const auto w = weight.load(0, col);
      squares = plus_squares(squares, values);
#pragma unroll
      for (int i = 0; i < kPack; ++i) products = fmaf(d[i] * w[i], values[i], products);
    }
    const float r = runs.inverse_rms(squares);
    const float pull = team.sum(products) * r * r / static_cast<float>(runs.width);
    for (Index col = team.first_col(); col < x.cols; col += team.step()) {
      const auto old = write_dx == Write::add ? dx.load(0, col) : Pack<T>{};
      const auto values = x.load(0, col);
      const auto d = dy.load(0, col);
      const auto w = weight.load(0, col);
      const auto so_far = partial.load(0, col);
      dx.fill(0, col, [&](int i) { return old[i] + r * fmaf(-pull, values[i], d[i] * w[i]); });
      partial.fill(0, col, [&](int i) { return fmaf(d[i] * r, values[i], so_far[i]); });
    }
  }
}

}  // namespace

void add_rms_norm(const Queue& queue, Tensor out, Tensor sum, Tensor a, Tensor b,
                  const Norm& norm) {
  const Runs runs(a, norm);
  with_type(a, [&]<typename T>(T) {
    launch(queue, rms_norm_kernel<T>, runs.team.blocks_for(runs.count), matrix_of<T>(out),
           matrix_of<T>(b.empty() ? a : sum), matrix_of<T>(a), matrix_of<T>(b),
           matrix_of<T>(norm.weight), runs);
  });
}

void rms_norm_backward(Queue& queue, Tensor dx, Write write_dx, Tensor dweight, Write write_dweight,
                       Tensor dy, Tensor x, const Norm& norm) {
  const Runs runs(x, norm);
  const Index blocks = runs.team.blocks_for(ceil_div(runs.count, kNormRowsPerTeam));
  const Index teams = runs.team.per_block();
  Scratch scratch(queue);
  const Tensor partials = scratch.take(DType::f32, blocks * teams, runs.width);
  with_type(x, [&]<typename T>(T) {
    launch(queue, rms_norm_backward_kernel<T>, blocks, matrix_of<T>(dx), write_dx,
           matrix_of<float>(partials), matrix_of<T>(dy), matrix_of<T>(x), matrix_of<T>(norm.weight),
           runs);
  });
  // Over the blocks, then over a block's teams. The old dweight joins last, as a single term.
  const Tensor by_team = scratch.take(DType::f32, 1, teams * runs.width);
  const Tensor total = scratch.take(DType::f32, 1, runs.width);
  fold(queue, by_team, partials.matrix(blocks, by_team.cols), Write::replace);
  if (teams > 1) fold(queue, total, by_team.matrix(teams, runs.width), Write::replace);
  fold(queue, dweight, teams > 1 ? total : by_team, write_dweight);
}

}  // namespace anygrid::cuda::kernels
