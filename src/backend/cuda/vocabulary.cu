#include "launch.cuh"
#include "transfers.hpp"

/// The kernels at the model's two ends, which work on a slice of the vocabulary.
namespace anygrid::cuda::kernels {
namespace {

using Token = std::int32_t;

template <typename Out, typename In>
__global__ void embed_kernel(Matrix<Out> out, Matrix<In> table, const Token* tokens,
                             Range vocabulary) {
  const Cell at = my_cell(out.cols);
  if (at.row >= out.rows) return;
  const Index token = tokens[at.row];
  const auto row =
      vocabulary.contains(token) ? table.load(token - vocabulary.begin, at.col) : Pack<In>{};
  out.fill(at.row, at.col, [&](int i) { return row[i]; });
}

/// Chains the places of each token, so that one thread can add its gradients in order.
struct Chains {
  const Token* tokens;
  std::int32_t* next;          ///< The token's next place, or `count`.
  std::int32_t* has_previous;  ///< Zeroed beforehand.
  Index count;
  Range vocabulary;
  Index skipped_token;

  __device__ bool is_wanted(Index place) const {
    return place < count && vocabulary.contains(tokens[place]) && tokens[place] != skipped_token;
  }
};

/// A warp for each place looks for the next one with its token.
__global__ void link_kernel(Chains chains) {
  const Team team{kWarp};
  const Index place = team.number();
  const bool is_wanted = chains.is_wanted(place);
  Index found = is_wanted ? place + 1 + team.member() : chains.count;
  while (found < chains.count && chains.tokens[found] != chains.tokens[place]) found += kWarp;
  const int next = team.reduce(static_cast<int>(found < chains.count ? found : chains.count),
                               [](int a, int b) { return a < b ? a : b; });
  if (!is_wanted || team.member() != 0) return;
  chains.next[place] = next;
  if (next < chains.count) chains.has_previous[next] = 1;
}

template <typename T>
__global__ void embed_backward_kernel(Matrix<float> dtable, Matrix<T> dy, Chains chains) {
  const Cell at = my_cell(dy.cols);
  if (!chains.is_wanted(at.row) || chains.has_previous[at.row] != 0) return;
  const Index row = chains.tokens[at.row] - chains.vocabulary.begin;
  const auto old = dtable.load(row, at.col);
  Floats<kPack> sum = each([&](int i) { return old[i]; });
  for (Index place = at.row; place < chains.count;) {
    const auto term = dy.load(place, at.col);
    place = chains.next[place];
    sum = each([&](int i) { return sum.at[i] + term[i]; });
  }
  dtable.store(row, at.col, sum);
}

template <typename T>
__global__ void statistics_kernel(float* statistics, Matrix<T> logits, const Token* labels,
                                  Range vocabulary, Team team) {
  const Index row = team.number();
  const Index cols = row < logits.rows ? logits.cols : 0;
  ExpSum total;
  for (Index col = team.first_col(); col < cols; col += team.step()) {
    const auto values = logits.load(row, col);
    const int count = cols - col < kPack ? static_cast<int>(cols - col) : kPack;
    total.add(each([&](int i) { return i < count ? values[i] : -INFINITY; }));
  }
  total.share_within(team);
  if (row >= logits.rows || team.member() != 0) return;
  const Index label = labels[row];
  statistics[3 * row] = total.maximum;
  statistics[3 * row + 1] = total.sum;
  statistics[3 * row + 2] =
      vocabulary.contains(label) ? logits.load(row, label - vocabulary.begin)[0] : 0;
}

/// One block.
__global__ void cross_entropy_kernel(double* loss, float* log_sums, Matrix<float> statistics,
                                     const Token* labels, float z_loss) {
  double mine = 0;
  for (Index token = threadIdx.x; 3 * token < statistics.cols; token += kThreads) {
    const auto of_slice = [&](Index slice) {
      return statistics.data + slice * statistics.stride + 3 * token;
    };
    float maximum = -INFINITY;
    for (Index slice = 0; slice < statistics.rows; ++slice) {
      maximum = fmaxf(maximum, of_slice(slice)[0]);
    }
    double sum = 0;
    double target = 0;
    for (Index slice = 0; slice < statistics.rows; ++slice) {
      sum += of_slice(slice)[1] * exp(static_cast<double>(of_slice(slice)[0]) - maximum);
      target += of_slice(slice)[2];
    }
    const double log_sum = maximum + log(sum);
    log_sums[token] = static_cast<float>(log_sum);
    if (labels[token] >= 0) mine += log_sum - target + z_loss * log_sum * log_sum;
  }
  const double total = Team{kThreads}.sum(mine);
  if (threadIdx.x == 0) *loss += total;
}

template <typename T>
__global__ void logit_gradient_kernel(Matrix<T> logits, const Token* labels, Range vocabulary,
                                      const float* log_sums, float z_loss, Team team) {
  const Index row = team.number();
  if (row >= logits.rows) return;
  const Index label = labels[row];
  const float log_sum = log_sums[row];
  const float factor = fmaf(2 * z_loss, log_sum, 1.0F);
  for (Index col = team.first_col(); col < logits.cols; col += team.step()) {
    const auto values = logits.load(row, col);
    const Index distance = label - vocabulary.begin - col;
    const int target = distance >= 0 && distance < kPack ? static_cast<int>(distance) : -1;
    logits.fill(row, col, [&](int i) {
      const float gradient = fmaf(__expf(values[i] - log_sum), factor, i == target ? -1.0F : 0.0F);
      return label < 0 ? 0.0F : gradient;
    });
  }
}

template <typename Out, typename In>
void launch_embed(const Queue& queue, Matrix<Out> out, Matrix<In> table, Tensor tokens,
                  Range vocabulary) {
  launch(queue, embed_kernel<Out, In>, blocks_for_packs(out.rows, out.cols), out, table,
         tokens.as<Token>(), vocabulary);
}

}  // namespace

void embed(const Queue& queue, Tensor out, Tensor table, Tensor tokens, Range vocabulary) {
  with_matrices(out, table,
                [&](auto to, auto from) { launch_embed(queue, to, from, tokens, vocabulary); });
}

void embed_backward(Queue& queue, Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                    Index skipped_token) {
  Scratch scratch(queue);
  const Tensor next = scratch.take(DType::i32, 1, dy.rows);
  const Tensor has_previous = scratch.take(DType::i32, 1, dy.rows);
  const Chains chains{tokens.as<Token>(),
                      next.as<std::int32_t>(),
                      has_previous.as<std::int32_t>(),
                      dy.rows,
                      vocabulary,
                      skipped_token};
  zero(queue, has_previous);
  launch(queue, link_kernel, Team{kWarp}.blocks_for(dy.rows), chains);
  with_type(dy, [&]<typename T>(T) {
    launch(queue, embed_backward_kernel<T>, blocks_for_packs(dy.rows, dy.cols),
           matrix_of<float>(dtable), matrix_of<T>(dy), chains);
  });
}

void logit_statistics(const Queue& queue, Tensor statistics, Tensor logits,
                      const HeadSlice& slice) {
  const Team team = Team::for_row(logits.cols);
  with_type(logits, [&]<typename T>(T) {
    launch(queue, statistics_kernel<T>, team.blocks_for(logits.rows), statistics.as<float>(),
           matrix_of<T>(logits), slice.labels.as<Token>(), slice.vocabulary, team);
  });
}

void cross_entropy(const Queue& queue, Tensor loss, Tensor log_sums, Tensor statistics,
                   Tensor labels, float z_loss) {
  launch(queue, cross_entropy_kernel, labels.empty() ? 0 : 1, loss.as<double>(),
         log_sums.as<float>(), matrix_of<float>(statistics), labels.as<Token>(), z_loss);
}

void logit_gradients(const Queue& queue, Tensor logits, const HeadSlice& slice, Tensor log_sums,
                     float z_loss) {
  const Team team = Team::for_row(logits.cols);
  with_type(logits, [&]<typename T>(T) {
    launch(queue, logit_gradient_kernel<T>, team.blocks_for(logits.rows), matrix_of<T>(logits),
           slice.labels.as<Token>(), slice.vocabulary, log_sums.as<float>(), z_loss, team);
  });
}

}  // namespace anygrid::cuda::kernels
