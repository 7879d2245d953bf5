#include "launch.cuh"

/// The kernels between the products of blocked attention.
namespace anygrid::cuda::kernels {
namespace {

/// What a row numbered [sequence, kv_head, position, member of the group] stands for.
struct HeadRow {
  __device__ HeadRow(Index row, Index kv_heads, Index group, Range positions)
      : sequence(row / (group * positions.size() * kv_heads)),
        head(row / (group * positions.size()) % kv_heads * group + row % group),
        position(positions.begin + row / group % positions.size()) {}

  Index sequence;
  Index head;
  Index position;
};

/// The head of `x` that a row of the split layout holds; no columns if the row is padding.
template <typename T>
__device__ Matrix<T> head_of(const Matrix<T>& x, Index row, const HeadLayout& layout) {
  const HeadRow at(row, layout.kv_heads, layout.group, {0, layout.padded_length});
  if (at.position >= layout.length) return {x.data, 1, 0, 0};
  return x.piece(at.sequence * layout.length + at.position, at.head * layout.head_dim,
                 layout.head_dim);
}

template <typename T>
__global__ void split_kernel(Matrix<T> heads, Matrix<T> x, HeadLayout layout) {
  const Cell at = my_cell(heads.cols);
  if (at.row >= heads.rows) return;
  heads.store(at.row, at.col, head_of(x, at.row, layout).load(0, at.col));
}

template <typename Out, typename In>
__global__ void merge_kernel(Matrix<Out> x, Matrix<In> heads, HeadLayout layout) {
  const Cell at = my_cell(heads.cols);
  if (at.row >= heads.rows) return;
  const auto values = heads.load(at.row, at.col);
  head_of(x, at.row, layout).fill(0, at.col, [&](int i) { return values[i]; });
}

/// One query's row of a block of scores.
struct Query {
  Range visible;   ///< Columns; none for padding and for teams beyond the last row.
  Index cols;      ///< 0 beyond the last row.
  float* log_sum;  ///< Null unless something is visible.
};

struct Scores {
  Scores(const ScoreBlock& block, const Attention& attention)
      : values(matrix_of<float>(block.scores)),
        queries(block.queries),
        first_key(attention.first_key + block.keys.begin),
        kv_heads(attention.kv_heads),
        heads(attention.heads),
        length(attention.length),
        query_offset(attention.query_offset),
        window(attention.window > 0 ? attention.window : query_offset + length),
        starts(attention.document_starts.empty() ? nullptr
                                                 : attention.document_starts.as<std::int32_t>()),
        log_sums(attention.log_sums.as<float>()),
        scale(1 / std::sqrt(static_cast<float>(attention.head_dim))),
        team{std::min(kWarp, Team::for_row(block.scores.cols).size)} {}

  __device__ Query query(Index row) const {
    if (row >= values.rows) return {{0, 0}, 0, nullptr};
    const HeadRow at(row, kv_heads, heads / kv_heads, queries);
    if (at.position >= length) return {{0, 0}, values.cols, nullptr};
    const Index start = starts == nullptr ? 0 : starts[at.sequence * length + at.position];
    const Index end = query_offset + at.position + 1;
    const Index oldest = end - window;
    return {Range{start > oldest ? start : oldest, end}.shifted(-first_key), values.cols,
            log_sums + (at.sequence * heads + at.head) * length + at.position};
  }

  /// Scaled, and -infinity where masked.
  __device__ Floats<kPack> masked(Index row, Index col, const Query& of) const {
    const bool any = col < of.visible.end && col + kPack > of.visible.begin;
    const auto raw = any ? values.load(row, col) : Pack<float>{};
    return each([&](int i) { return of.visible.contains(col + i) ? raw[i] * scale : -INFINITY; });
  }

  __device__ Floats<kPack> weights(Index row, Index col, const Query& of, float log_sum) const {
    const auto scaled = masked(row, col, of);
    return each([&](int i) { return __expf(scaled.at[i] - log_sum); });
  }

  Matrix<float> values;
  Range queries;
  Index first_key;
  Index kv_heads;
  Index heads;
  Index length;
  Index query_offset;
  Index window;
  const std::int32_t* starts;
  float* log_sums;
  float scale;
  Team team;
};

template <typename T>
__global__ void softmax_kernel(Matrix<T> weights, Scores scores) {
  const Team& team = scores.team;
  const Index row = team.number();
  const Query query = scores.query(row);
  ExpSum total;
  for (Index col = team.first_col(); col < query.visible.end; col += team.step()) {
    total.add(scores.masked(row, col, query));
  }
  total.share_within(team);
  const float log_sum = query.log_sum == nullptr ? 0 : total.maximum + logf(total.sum);
  if (query.log_sum != nullptr && team.member() == 0) *query.log_sum = log_sum;
  for (Index col = team.first_col(); col < query.cols; col += team.step()) {
    weights.store(row, col, scores.weights(row, col, query, log_sum));
  }
}

/// With the softmax p: dscore = p (dp - sum(p dp)) scale.
template <typename T>
__global__ void softmax_backward_kernel(Matrix<T> weights, Matrix<T> dscores,
                                        Matrix<float> dweights, Scores scores) {
  const Team& team = scores.team;
  const Index row = team.number();
  const Query query = scores.query(row);
  const float log_sum = query.log_sum == nullptr ? 0 : *query.log_sum;
  float mean = 0;
  for (Index col = team.first_col(); col < query.visible.end; col += team.step()) {
    const auto dp = dweights.load(row, col);
    const auto p = scores.weights(row, col, query, log_sum);
#pragma unroll
    for (int i = 0; i < kPack; ++i) mean = fmaf(p.at[i], dp[i], mean);
  }
  mean = team.sum(mean);
  for (Index col = team.first_col(); col < query.cols; col += team.step()) {
    const auto dp = dweights.load(row, col);
    const auto p = scores.weights(row, col, query, log_sum);
    weights.store(row, col, p);
    dscores.fill(row, col, [&](int i) { return p.at[i] * (dp[i] - mean) * scores.scale; });
  }
}

template <typename Out, typename In>
void launch_merge(const Queue& queue, Matrix<Out> x, Matrix<In> heads, const HeadLayout& layout) {
  launch(queue, merge_kernel<Out, In>, blocks_for_packs(heads.rows, heads.cols), x, heads, layout);
}

}  // namespace

void split_heads(const Queue& queue, Tensor heads, Tensor x, const HeadLayout& layout) {
  with_type(x, [&]<typename T>(T) {
    launch(queue, split_kernel<T>, blocks_for_packs(heads.rows, heads.cols), matrix_of<T>(heads),
           matrix_of<T>(x), layout);
  });
}

void merge_heads(const Queue& queue, Tensor x, Tensor heads, const HeadLayout& layout) {
  with_matrices(x, heads, [&](auto to, auto from) { launch_merge(queue, to, from, layout); });
}

void softmax(const Queue& queue, Tensor weights, const ScoreBlock& block,
             const Attention& attention) {
  const Scores scores(block, attention);
  with_type(weights, [&]<typename T>(T) {
    launch(queue, softmax_kernel<T>, scores.team.blocks_for(weights.rows), matrix_of<T>(weights),
           scores);
  });
}

void softmax_backward(const Queue& queue, Tensor weights, Tensor dscores, Tensor dweights,
                      const ScoreBlock& block, const Attention& attention) {
  const Scores scores(block, attention);
  with_type(weights, [&]<typename T>(T) {
    launch(queue, softmax_backward_kernel<T>, scores.team.blocks_for(weights.rows),
           matrix_of<T>(weights), matrix_of<T>(dscores), matrix_of<float>(dweights), scores);
  });
}

}  // namespace anygrid::cuda::kernels
