#include "../sizes.hpp"
#include "core/portable_math.hpp"
#include "product.hpp"
#include "threads.hpp"
#include "tile.hpp"
#include "transpose.hpp"

// The head in blocks of the vocabulary. Logits lie as [vocabulary, tokens], so that the weights are
// read as they lie and a softmax never sums across lanes.
namespace anygrid::cpu {
namespace {

/// A HeadSlice and the layout of its scratch.
class Head {
 public:
  explicit Head(const HeadSlice& slice)
      : slice_(slice),
        tokens_(slice.x.rows),
        padded_(round_up(tokens_, kPadding)),
        block_(head_block(slice.x.cols)),
        rows_(slice.x.cols, slice.vocabulary.size()),
        scratch_{slice.scratch.data, DType::f32, rows_.total(), padded_, padded_} {}

  bool keeps_logits() const { return rows_.keeps_logits; }
  Index parts() const { return rows_.parts; }
  Index work() const { return tokens_ * slice_.vocabulary.size() * (1 + slice_.x.cols / 16); }

  /// The largest logit of each token in one part, and the sum of exp(logit - that).
  float* maxima(Index part) const {
    return scratch_.row<float>(parts() * rows_.per_part + 2 * part);
  }
  float* sums(Index part) const { return maxima(part) + padded_; }

  /// [vocabulary, tokens], if they are kept.
  Tensor all_logits() const {
    return scratch_.first_rows(slice_.vocabulary.size()).col_range({0, tokens_});
  }

  /// [parts, tokens * hidden], if logits are not kept.
  Tensor dx_shares() const {
    return scratch_.matrix(parts(), rows_.per_part * padded_, block_ * padded_)
        .col_range({0, slice_.x.size()});
  }

  /// Fills maxima(part) and sums(part), and column 2 of `statistics` for the labels in this part.
  /// Kept logits become exp(logit - maximum).
  void gather_statistics(Index part, const Tensor& statistics, float* space) const {
    float* const maximum = maxima(part);
    float* const sum = sums(part);
    for (Index at = 0; at < padded_; ++at) maximum[at] = std::numeric_limits<float>::lowest();
    std::memset(sum, 0, padded_ * sizeof(float));
    if (!keeps_logits()) transpose_x(part);
    for_blocks(part, [&](Range words, const Tensor& logits) {
      if (keeps_logits())
        multiply(logits, slice_.weight.row_range(words), transposed(slice_.x), Write::replace,
                 space);
      else
        narrow_logits(logits, part, words);
      for_labels(words, logits,
                 [&](Index token, float logit) { statistics.as<float>()[3 * token + 2] = logit; });
      for_bands(logits, [=, this](Index at, float* first, Index rows, Index stride) {
        const Floats before = load(maximum + at);
        Floats largest = before;
#pragma GCC unroll 4
        for (Index row = 0; row < rows; ++row) largest = max(load(first + row * stride), largest);
        store(maximum + at, largest);
        if (!keeps_logits()) store(sum + at, load(sum + at) * exp(before - largest));
      });
      for_bands(logits, [=](Index at, float* first, Index rows, Index stride) {
        const Floats largest = load(maximum + at);
        Floats total{};
        for_exponentials(
            rows, stride, [=](Whole row) { return row.get(first) - largest; },
            [&](Whole row, Floats weight) {
              row.set(first, weight);
              total += weight;
            });
        store(sum + at, load(sum + at) + total);
      });
    });
  }

  /// Leaves the gradient of this part's logits in their place, and adds to that of its weights.
  /// If logits are not kept, also writes the part's share of dx.
  void backward(Index part, const Tensor& dweight, Write write, const float* log_sums, float z_loss,
                float* space) const {
    // dlogit = factor exp(logit - shift) - [it is the label]
    float* const shift = maxima(part);
    float* const factor = sums(part);
    const auto* labels = slice_.labels.as<std::int32_t>();
    for (Index token = 0; token < tokens_; ++token)
      factor[token] = labels[token] < 0 ? 0 : 1 + 2 * z_loss * log_sums[token];
    for_vectors({0, tokens_}, [&](auto at) {
      if (keeps_logits())
        at.set(factor, at.get(factor) * exp(at.get(shift) - at.get(log_sums)));
      else
        at.set(shift, at.get(log_sums));
    });

    Write write_share = Write::replace;
    for_blocks(part, [&](Range words, const Tensor& logits) {
      const Tensor weight = slice_.weight.row_range(words);
      const bool is_kept = keeps_logits();
      if (!is_kept) narrow_logits(logits, part, words);
      for_bands(logits, [=](Index at, float* first, Index rows, Index stride) {
        const Floats by = load(factor + at);
        const Floats largest = load(shift + at);
        const auto write_row = [=](Whole row, Floats share) { row.set(first, by * share); };
        if (!is_kept)
          return for_exponentials(
              rows, stride, [=](Whole row) { return row.get(first) - largest; }, write_row);
        for (Whole row{0}; row.offset < rows * stride; row.offset += stride)
          write_row(row, row.get(first));
      });
      for_labels(words, logits, [](Index, float& dlogit) { dlogit -= 1; });
      multiply(dweight.row_range(words), logits, slice_.x, write, space);
      if (is_kept) return;
      const Tensor share = dx_shares().row_range({part, part + 1}).matrix(tokens_, slice_.x.cols);
      multiply(share, transposed(logits), weight, write_share, space);
      write_share = Write::add;
    });
  }

 private:
  /// [hidden, padded tokens]. A narrow product is too short to repay packing x for each block.
  float* x_lanes(Index part) const {
    return scratch_.row<float>(part * rows_.per_part + block_ + slice_.x.cols);
  }

  void transpose_x(Index part) const {
    const Tensor& x = slice_.x;
    if (tokens_ < padded_) std::memset(x_lanes(part), 0, x.cols * padded_ * sizeof(float));
    transpose(x_lanes(part), padded_, x.as<float>(), x.stride, tokens_, x.cols);
  }

  void narrow_logits(const Tensor& logits, Index part, Range words) const {
    const Scalars weight{slice_.weight.row<float>(words.begin), slice_.weight.stride, 1};
    multiply_panel(words.size(), {logits.as<float>(),
                                  logits.stride,
                                  weight,
                                  {x_lanes(part), padded_},
                                  padded_,
                                  slice_.x.cols,
                                  Write::replace});
  }

  /// Calls body(rows of the weight, room for their logits) for each block of a part.
  template <typename Body>
  void for_blocks(Index part, const Body& body) const {
    const Range all =
        intersect(Partition{rows_.blocks, parts(), block_}[part], {0, slice_.vocabulary.size()});
    const Tensor room = scratch_.row_range({part * rows_.per_part, scratch_.rows});
    for (Index first = all.begin; first < all.end; first += block_) {
      const Range words{first, std::min(first + block_, all.end)};
      body(words, room.first_rows(words.size()).col_range({0, tokens_}));
    }
  }

  /// Calls body(token, its label's logit) where that is in this block.
  template <typename Body>
  void for_labels(Range words, const Tensor& logits, const Body& body) const {
    const Range ids = words.shifted(slice_.vocabulary.begin);
    for (Index token = 0; token < tokens_; ++token) {
      const Index label = slice_.labels.as<std::int32_t>()[token];
      if (ids.contains(label)) body(token, logits.row<float>(label - ids.begin)[token]);
    }
  }

  /// Calls body(token, its first logit, rows, stride) for each vector of tokens in each band of
  /// rows: a whole block if it fits the nearest cache. Spare lanes hold leftovers that nothing
  /// reads.
  template <typename Body>
  void for_bands(const Tensor& logits, const Body& body) const {
    const Index band = keeps_logits() ? 4 : block_;
    for (Index row = 0; row < logits.rows; row += band)
      for (Index at = 0; at < logits.cols; at += kLanes)
        body(at, logits.row<float>(row) + at, std::min(band, logits.rows - row), logits.stride);
  }

  const HeadSlice& slice_;
  Index tokens_;
  Index padded_;
  Index block_;
  HeadRows rows_;
  Tensor scratch_;
};

}  // namespace

void head_statistics(const Team& team, Tensor statistics, const HeadSlice& slice) {
  const Index tokens = slice.x.rows;
  if (tokens == 0) return;
  const Head head(slice);
  std::memset(statistics.data, 0, 3 * tokens * sizeof(float));
  for_tasks(team, head.parts(), head.work(),
            [&](Index part, float* space) { head.gather_statistics(part, statistics, space); });
  for_ranges(team, tokens, kPadding, tokens * head.parts(), [&](Range own) {
    for (Index at = own.begin; at < own.end; at += kLanes) {
      Floats largest = splat(-kInfinity);
      for (Index part = 0; part < head.parts(); ++part)
        largest = max(load(head.maxima(part) + at), largest);
      Floats sum{};
      for (Index part = 0; part < head.parts(); ++part)
        sum = fma(load(head.sums(part) + at), exp(load(head.maxima(part) + at) - largest), sum);
      for (Index lane = 0; lane < std::min(kLanes, own.end - at); ++lane) {
        statistics.as<float>()[3 * (at + lane)] = largest[lane];
        statistics.as<float>()[3 * (at + lane) + 1] = sum[lane];
      }
    }
  });
}

void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels, float z_loss) {
  double total = 0;
  for (Index token = 0; token < labels.size(); ++token) {
    const auto of = [&](Index slice) { return statistics.row<float>(slice) + 3 * token; };
    double largest = -kInfinity;
    for (Index slice = 0; slice < statistics.rows; ++slice)
      largest = std::max<double>(largest, of(slice)[0]);
    double sum = 0;
    double label_logit = 0;
    for (Index slice = 0; slice < statistics.rows; ++slice) {
      sum += of(slice)[1] * portable::exp(of(slice)[0] - largest);
      label_logit += of(slice)[2];
    }
    const double log_sum = largest + portable::log(sum);
    log_sums.as<float>()[token] = static_cast<float>(log_sum);
    if (labels.as<std::int32_t>()[token] >= 0)
      total += log_sum - label_logit + z_loss * log_sum * log_sum;
  }
  *loss.as<double>() += total;
}

void head_backward(const Team& team, Tensor dx, Tensor dweight, Write write_dweight,
                   const HeadSlice& slice, Tensor log_sums, float z_loss) {
  if (dx.empty() || dweight.empty()) {
    zero(team, dx);
    if (write_dweight == Write::replace) zero(team, dweight);
    return;
  }
  const Head head(slice);
  for_tasks(team, head.parts(), head.work(), [&](Index part, float* space) {
    head.backward(part, dweight, write_dweight, log_sums.as<float>(), z_loss, space);
  });
  if (head.keeps_logits())
    return matmul(team, dx, transposed(head.all_logits()), slice.weight, Write::replace);
  for (Index token = 0; token < dx.rows; ++token)
    fold(team, dx.row_range({token, token + 1}),
         head.dx_shares().col_range(Range{token, token + 1}.scaled(dx.cols)), Write::replace);
}

}  // namespace anygrid::cpu
