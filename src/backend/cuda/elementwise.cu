#include "launch.cuh"

namespace anygrid::cuda::kernels {
namespace {

template <typename Out, typename In>
__global__ void convert_kernel(Matrix<Out> out, Matrix<In> in) {
  const Cell at = my_cell(out.cols);
  if (at.row >= out.rows) return;
  const auto values = in.load(at.row, at.col);
  out.fill(at.row, at.col, [&](int i) { return values[i]; });
}

template <typename T>
__global__ void add_kernel(Matrix<T> out, Matrix<T> a, Matrix<T> b) {
  const Cell at = my_cell(out.cols);
  if (at.row >= out.rows) return;
  const auto left = a.load(at.row, at.col);
  const auto right = b.load(at.row, at.col);
  out.fill(at.row, at.col, [&](int i) { return left[i] + right[i]; });
}

template <typename Out>
__device__ Floats<kPack> start_of_fold(const Matrix<Out>& out, Index col, Write write) {
  const auto old = write == Write::add ? out.load(0, col) : Pack<Out>{};
  return each([&](int i) { return old[i]; });
}

/// For a few long terms: a thread for each pack of the result.
template <typename Out, typename In>
__global__ void fold_kernel(Matrix<Out> out, Matrix<In> terms, Write write) {
  const Index col = thread_number() * kPack;
  if (col >= out.cols) return;
  Floats<kPack> sum = start_of_fold(out, col, write);
  for (Index row = 0; row < terms.rows; ++row) {
    const auto term = terms.load(row, col);
    sum = each([&](int i) { return sum.at[i] + term[i]; });
  }
  out.store(0, col, sum);
}

/// For many short terms, where one thread would wait for each load in turn: a block for each pack
/// of the result. It fetches kThreads rows at once, and a thread for each column adds them up.
template <typename Out, typename In>
__global__ void tall_fold_kernel(Matrix<Out> out, Matrix<In> terms, Write write) {
  __shared__ float tile[kPack][kThreads + 1];
  const Index col = static_cast<Index>(blockIdx.x) * kPack;
  const unsigned me = threadIdx.x;
  const bool adds = me < kPack && col + me < out.cols;
  const Matrix<Out> mine = out.piece(0, adds ? col + me : col, 1);
  float sum = adds ? start_of_fold(mine, 0, write).at[0] : 0;
  for (Index first = 0; first < terms.rows; first += kThreads) {
    const auto term = first + me < terms.rows ? terms.load(first + me, col) : Pack<In>{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) tile[i][me] = term[i];
    __syncthreads();
    const int count =
        terms.rows - first < kThreads ? static_cast<int>(terms.rows - first) : kThreads;
    if (adds) {
#pragma unroll 16
      for (int row = 0; row < count; ++row) sum += tile[me][row];
    }
    __syncthreads();
  }
  if (adds) mine.fill(0, 0, [&](int) { return sum; });
}

template <typename T>
__global__ void rope_kernel(Matrix<T> x, const std::int32_t* positions, Matrix<float> angles,
                            float direction) {
  const Index half = angles.cols / 2;
  const Index heads = x.cols / angles.cols;
  const Cell at = my_cell(half);
  const Index token = at.row / heads;
  if (token >= x.rows) return;
  const Index start = (at.row - token * heads) * angles.cols;
  const Matrix<T> low = x.piece(token, start, half);
  const Matrix<T> high = x.piece(token, start + half, half);
  const auto a = low.load(0, at.col);
  const auto b = high.load(0, at.col);
  const auto cosine = angles.piece(positions[token], 0, half).load(0, at.col);
  const auto sine = angles.piece(positions[token], half, half).load(0, at.col);
  low.fill(0, at.col, [&](int i) { return fmaf(a[i], cosine[i], -direction * sine[i] * b[i]); });
  high.fill(0, at.col, [&](int i) { return fmaf(b[i], cosine[i], direction * sine[i] * a[i]); });
}

__device__ float sigmoid(float x) {
  return __fdividef(1.0F, 1.0F + __expf(-x));
}

template <typename T>
__global__ void swiglu_kernel(Matrix<T> out, Matrix<T> gates, Matrix<T> ups) {
  const Cell at = my_cell(out.cols);
  if (at.row >= out.rows) return;
  const auto gate = gates.load(at.row, at.col);
  const auto up = ups.load(at.row, at.col);
  out.fill(at.row, at.col, [&](int i) { return gate[i] * sigmoid(gate[i]) * up[i]; });
}

template <typename T>
__global__ void swiglu_backward_kernel(Matrix<T> gates, Matrix<T> ups, Matrix<T> dout) {
  const Cell at = my_cell(dout.cols);
  if (at.row >= dout.rows) return;
  const auto gate = gates.load(at.row, at.col);
  const auto up = ups.load(at.row, at.col);
  const auto d = dout.load(at.row, at.col);
  const auto s = each([&](int i) { return sigmoid(gate[i]); });
  gates.fill(at.row, at.col,
             [&](int i) { return d[i] * up[i] * s.at[i] * fmaf(gate[i], 1.0F - s.at[i], 1.0F); });
  ups.fill(at.row, at.col, [&](int i) { return d[i] * gate[i] * s.at[i]; });
}

template <typename Out, typename In>
void launch_convert(const Queue& queue, Matrix<Out> out, Matrix<In> in) {
  launch(queue, convert_kernel<Out, In>, blocks_for_packs(out.rows, out.cols), out, in);
}

template <typename Out, typename In>
void launch_fold(const Queue& queue, Matrix<Out> out, Matrix<In> terms, Write write) {
  if (terms.rows >= 64 && terms.cols <= 1024 * terms.rows) {
    launch(queue, tall_fold_kernel<Out, In>, ceil_div(out.cols, kPack), out, terms, write);
  } else {
    launch(queue, fold_kernel<Out, In>, blocks_for_packs(1, out.cols), out, terms, write);
  }
}

}  // namespace

void convert(const Queue& queue, Tensor out, Tensor in) {
  with_matrices(out, in, [&](auto to, auto from) { launch_convert(queue, to, from); });
}

void add(const Queue& queue, Tensor out, Tensor a, Tensor b) {
  with_type(out, [&]<typename T>(T) {
    launch(queue, add_kernel<T>, blocks_for_packs(out.rows, out.cols), matrix_of<T>(out),
           matrix_of<T>(a), matrix_of<T>(b));
  });
}

void fold(const Queue& queue, Tensor out, Tensor terms, Write write) {
  if (out.empty()) return;
  with_matrices(out, terms, [&](auto to, auto from) { launch_fold(queue, to, from, write); });
}

void rope(const Queue& queue, Tensor x, Tensor positions, Tensor angles, bool inverse) {
  const Index blocks = blocks_for_packs(x.size() / angles.cols, angles.cols / 2);
  with_type(x, [&]<typename T>(T) {
    launch(queue, rope_kernel<T>, blocks, matrix_of<T>(x), positions.as<std::int32_t>(),
           matrix_of<float>(angles), inverse ? -1.0F : 1.0F);
  });
}

void swiglu(const Queue& queue, Tensor out, Tensor gate_up) {
  const Range gate{0, out.cols};
  with_type(out, [&]<typename T>(T) {
    launch(queue, swiglu_kernel<T>, blocks_for_packs(out.rows, out.cols), matrix_of<T>(out),
           matrix_of<T>(gate_up.col_range(gate)),
           matrix_of<T>(gate_up.col_range(gate.shifted(out.cols))));
  });
}

void swiglu_backward(const Queue& queue, Tensor gate_up, Tensor dout) {
  const Range gate{0, dout.cols};
  with_type(dout, [&]<typename T>(T) {
    launch(queue, swiglu_backward_kernel<T>, blocks_for_packs(dout.rows, dout.cols),
           matrix_of<T>(gate_up.col_range(gate)),
           matrix_of<T>(gate_up.col_range(gate.shifted(dout.cols))), matrix_of<T>(dout));
  });
}

}  // namespace anygrid::cuda::kernels
