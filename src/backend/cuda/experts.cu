#include "../router.hpp"
#include "launch.cuh"

namespace anygrid::cuda::kernels {
namespace {

__global__ void route_kernel(Router router, Index tokens) {
  if (thread_number() < tokens) router.route(thread_number(), [](float x) { return expf(x); });
}

__global__ void route_backward_kernel(Router router, Index tokens, Tensor dots, BalanceLoss balance,
                                      double* by_block) {
  const Index token = thread_number();
  const double loss =
      Team{kThreads}.sum(token < tokens ? router.backward(token, dots, balance) : 0);
  if (threadIdx.x == 0) by_block[blockIdx.x] = loss;
}

__global__ void add_blocks_kernel(double* total, const double* by_block, Index blocks) {
  for (Index block = 0; threadIdx.x == 0 && block < blocks; ++block) *total += by_block[block];
}

template <typename T>
__global__ void gather_rows_kernel(Matrix<T> out, Matrix<T> in, Matrix<std::int32_t> picks,
                                   Matrix<float> weights) {
  const Cell at = my_cell(out.cols);
  if (at.row >= out.rows) return;
  Floats<kPack> sum{};
  for (Index j = 0; j < picks.cols; ++j) {
    const Index pick = picks.data[at.row * picks.stride + j];
    if (pick < 0) continue;
    const float weight = weights.cols == 0 ? 1 : weights.data[at.row * weights.stride + j];
    const auto term = in.load(pick, at.col);
    sum = each([&](int i) { return fmaf(weight, term[i], sum.at[i]); });
  }
  out.store(at.row, at.col, sum);
}

template <typename T>
__global__ void dot_rows_kernel(Team team, Matrix<float> out, Matrix<T> a, Matrix<T> b) {
  const Index row = team.number();
  float sum = 0;
  for (Index col = team.first_col(); row < a.rows && col < a.cols; col += team.step()) {
    const auto left = a.load(row, col);
    const auto right = b.load(row, col);
#pragma unroll
    for (int i = 0; i < kPack; ++i) sum = fmaf(left[i], right[i], sum);
  }
  sum = team.sum(sum);
  if (row < a.rows && team.member() == 0) out.data[row * out.stride] = sum;
}

}  // namespace

void route(const Queue& queue, const Routing& routing) {
  const Index tokens = routing.scores.rows;
  launch(queue, route_kernel, ceil_div(tokens, kThreads), Router(routing), tokens);
}

void route_backward(Queue& queue, const Routing& routing, Tensor dots, const BalanceLoss& balance) {
  const Index tokens = routing.scores.rows;
  const Index blocks = ceil_div(tokens, kThreads);
  Scratch scratch(queue);
  auto* const by_block = scratch.take(DType::f64, 1, blocks).as<double>();
  launch(queue, route_backward_kernel, blocks, Router(routing), tokens, dots, balance, by_block);
  launch(queue, add_blocks_kernel, 1, balance.total.as<double>(), by_block, blocks);
}

void gather_rows(const Queue& queue, Tensor out, Tensor in, Tensor picks, Tensor weights) {
  with_type(out, [&]<typename T>(T) {
    launch(queue, gather_rows_kernel<T>, blocks_for_packs(out.rows, out.cols), matrix_of<T>(out),
           matrix_of<T>(in), matrix_of<std::int32_t>(picks), matrix_of<float>(weights));
  });
}

void dot_rows(const Queue& queue, Tensor out, Tensor a, Tensor b) {
  const Team team = Team::for_row(a.cols);
  with_type(a, [&]<typename T>(T) {
    launch(queue, dot_rows_kernel<T>, team.blocks_for(a.rows), team, matrix_of<float>(out),
           matrix_of<T>(a), matrix_of<T>(b));
  });
}

}  // namespace anygrid::cuda::kernels
