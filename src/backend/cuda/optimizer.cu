#include "anygrid/core/hash.hpp"
#include "launch.cuh"

namespace anygrid::cuda::kernels {
namespace {

/// Float32 elements in one 16-byte access.
constexpr int kQuad = 4;

/// The type of CUDA's 64-bit atomics. Integer sums have no order, so atomics keep them repeatable.
using Counter = unsigned long long;

/// Elements that one block of a reduction takes.
constexpr Index kBlockElements = Index{1} << 16U;

/// Calls `visit(value)` for this thread's share of this block's elements.
template <typename Visit>
__device__ void for_my_elements(const Matrix<float>& x, const Visit& visit) {
  const Index first = blockIdx.x * kBlockElements;
  const Index end = first + kBlockElements < x.cols ? first + kBlockElements : x.cols;
  for (Index col = first + threadIdx.x * kPack; col < end; col += kThreads * kPack) {
    const auto values = x.load(0, col);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (col + i < end) visit(values[i]);
    }
  }
}

__global__ void squares_kernel(double* partials, Matrix<float> x) {
  double sum = 0;
  for_my_elements(x, [&](double value) { sum = fma(value, value, sum); });
  sum = Team{kThreads}.sum(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

/// One block.
__global__ void total_kernel(double* total, const double* partials, Index count) {
  double sum = 0;
  for (Index i = threadIdx.x; i < count; i += kThreads) sum += partials[i];
  sum = Team{kThreads}.sum(sum);
  if (threadIdx.x == 0) *total += sum;
}

/// A block counts in 12-bit digits, two for each bin, because shared memory's fast atomics have
/// 32 bits. They hold the sum of 2^20 digits.
__global__ void bin_kernel(Counter* bins, Matrix<float> x) {
  static_assert(kBlockElements <= 1U << 20U);
  __shared__ unsigned digits[2 * kSquareBins];
  for (unsigned i = threadIdx.x; i < 2 * kSquareBins; i += kThreads) digits[i] = 0;
  __syncthreads();
  for_my_elements(x, [&](float value) {
    const unsigned bits = __float_as_uint(value);
    const unsigned exponent = bits >> 23U & 0xffU;
    const Counter significand = (bits & 0x7fffffU) | (exponent == 0 ? 0 : 0x800000U);
    if (significand == 0) return;
#pragma unroll
    for (unsigned digit = 0; digit < 4; ++digit) {
      const auto part = static_cast<unsigned>(significand * significand >> 12 * digit) & 0xfffU;
      atomicAdd(&digits[4 * exponent + digit], part);
    }
  });
  __syncthreads();
  for (unsigned bin = threadIdx.x; bin < kSquareBins; bin += kThreads) {
    const Counter sum = digits[2 * bin] + (static_cast<Counter>(digits[2 * bin + 1]) << 12U);
    if (sum != 0) atomicAdd(&bins[bin], sum);
  }
}

/// AdamStep, with all that is the same for every element worked out.
struct AdamFactors {
  explicit AdamFactors(const AdamStep& given)
      : step(given),
        decay(static_cast<float>(1 - static_cast<double>(given.rate) * given.weight_decay)),
        step_size(given.rate / given.correction1),
        root_correction2(std::sqrt(given.correction2)) {}

  AdamStep step;
  float decay;
  float step_size;
  float root_correction2;
};

__global__ void adamw_kernel(Matrix<float> weights, Matrix<float> exp_avg, Matrix<float> exp_avg_sq,
                             Matrix<float> gradient, Matrix<Bf16> rounded, AdamFactors factors) {
  const Index col = thread_number() * kQuad;
  if (col >= weights.cols) return;
  const AdamStep& step = factors.step;
  const auto old_w = weights.load<kQuad>(0, col);
  const auto old_m = exp_avg.load<kQuad>(0, col);
  const auto old_v = exp_avg_sq.load<kQuad>(0, col);
  const auto raw = gradient.load<kQuad>(0, col);
  const auto g = each<kQuad>([&](int i) { return raw[i] * step.gradient_scale; });
  const auto m =
      each<kQuad>([&](int i) { return fmaf(step.one_minus_beta1, g.at[i] - old_m[i], old_m[i]); });
  const auto v = each<kQuad>(
      [&](int i) { return fmaf(step.one_minus_beta2 * g.at[i], g.at[i], step.beta2 * old_v[i]); });
  const auto w = each<kQuad>([&](int i) {
    const float denominator = sqrtf(v.at[i]) / factors.root_correction2 + step.epsilon;
    return fmaf(-factors.step_size, m.at[i] / denominator, old_w[i] * factors.decay);
  });
  weights.store(0, col, w);
  exp_avg.store(0, col, m);
  exp_avg_sq.store(0, col, v);
  if (rounded.cols > 0) rounded.store(0, col, w);
}

/// Elements that each thread of checksum_kernel takes, a block's width apart.
constexpr int kChecksumTurns = 32;

__global__ void checksum_kernel(Counter* result, Matrix<float> values, Index first,
                                Index row_length) {
  Counter sum = 0;
  Counter not_finite = 0;
  const Index start = static_cast<Index>(blockIdx.x) * kThreads * kChecksumTurns + threadIdx.x;
  for (int turn = 0; turn < kChecksumTurns; ++turn) {
    const Index element = start + turn * kThreads;
    if (element >= values.rows * values.cols) break;
    const Index row = element / values.cols;
    const Index col = element - row * values.cols;
    const unsigned bits = __float_as_uint(values.data[row * values.stride + col]);
    sum += checksum_term(first + row * row_length + col, bits);
    not_finite += (bits & 0x7f800000U) == 0x7f800000U ? 1 : 0;
  }
  sum = Team{kThreads}.sum(sum);
  not_finite = Team{kThreads}.sum(not_finite);
  if (threadIdx.x != 0) return;
  atomicAdd(&result[0], sum);
  if (not_finite != 0) atomicAdd(&result[1], not_finite);
}

template <typename T>
Matrix<T> vector_of(Tensor x) {
  return matrix_of<T>(x.elements({0, x.size()}));
}

}  // namespace

void add_squares(Queue& queue, Tensor total, Tensor x) {
  if (x.empty()) return;
  const Index blocks = ceil_div(x.size(), kBlockElements);
  Scratch scratch(queue);
  double* partials = scratch.take(DType::f64, 1, blocks).as<double>();
  launch(queue, squares_kernel, blocks, partials, vector_of<float>(x));
  launch(queue, total_kernel, 1, total.as<double>(), partials, blocks);
}

void bin_squares(const Queue& queue, Tensor bins, Tensor x) {
  launch(queue, bin_kernel, ceil_div(x.size(), kBlockElements), bins.as<Counter>(),
         vector_of<float>(x));
}

void adamw(const Queue& queue, const AdamTensors& tensors, const AdamStep& step) {
  launch(queue, adamw_kernel, blocks_for_packs(1, tensors.weights.size(), kQuad),
         vector_of<float>(tensors.weights), vector_of<float>(tensors.exp_avg),
         vector_of<float>(tensors.exp_avg_sq), vector_of<float>(tensors.gradient),
         vector_of<Bf16>(tensors.rounded), AdamFactors(step));
}

void add_checksum(const Queue& queue, Tensor result, Tensor values, Index first, Index row_length) {
  launch(queue, checksum_kernel, ceil_div(values.size(), kThreads * kChecksumTurns),
         result.as<Counter>(), matrix_of<float>(values), first, row_length);
}

}  // namespace anygrid::cuda::kernels
