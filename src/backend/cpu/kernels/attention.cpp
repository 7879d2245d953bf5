#include "../sizes.hpp"
#include "threads.hpp"
#include "tile.hpp"
#include "transpose.hpp"

// FlashAttention (Dao et al. 2022, arXiv:2205.14135): tiles of queries and keys, with an online
// softmax. A vector's lanes hold different queries, so the softmax never sums across lanes, and the
// head's size need not fit them.
namespace anygrid::cpu {
namespace {

constexpr Index kQueryVectors = kTileQueries / kLanes;

/// One head of one sequence, in a tensor of all heads.
Tensor head_of(const Tensor& all, const Attention& shape, Index sequence, Index head) {
  return all.row_range(Range{sequence, sequence + 1}.scaled(shape.length))
      .col_range(Range{head, head + 1}.scaled(shape.head_dim));
}

/// One KV head of one sequence, or its gradient, in `qkv` unless it lies `apart`.
class KeyValueHead {
 public:
  KeyValueHead(const Tensor& qkv, const Tensor& apart, const Attention& shape, Index sequence,
               Index kv_head)
      : first_(shape.first_key) {
    const Index d = shape.head_dim;
    const Tensor all = apart.empty() ? qkv.col_range({shape.heads * d, qkv.cols}) : apart;
    const Tensor both = all.row_range(Partition{all.rows, qkv.rows / shape.length}[sequence]);
    keys_ = both.col_range(Range{0, d}.shifted(kv_head * d));
    values_ = both.col_range(Range{0, d}.shifted((shape.kv_heads + kv_head) * d));
  }

  Tensor keys(Range positions) const { return keys_.row_range(positions.shifted(-first_)); }
  Tensor values(Range positions) const { return values_.row_range(positions.shifted(-first_)); }

 private:
  Index first_;
  Tensor keys_;
  Tensor values_;
};

/// Up to kTileQueries queries of one head, and their work against the keys that they see.
class QueryTile {
 public:
  QueryTile(const Attention& attention, Index sequence, Index head, Index tile, float* space)
      : attention_(attention),
        sequence_(sequence),
        head_(head),
        kv_head_(head / (attention.heads / attention.kv_heads)),
        source_(attention.qkv, attention.keys_values, attention, sequence, kv_head_),
        dim_(attention.head_dim),
        stride_(round_up(dim_, kPanel)),
        scale_(1 / __builtin_sqrtf(static_cast<float>(dim_))),
        queries_(intersect(Range{tile, tile + 1}.scaled(kTileQueries), {0, attention.length})) {
    const auto take = [&](Index floats) { return (space += floats) - floats; };
    for (float** buffer : {&q_, &dout_, &q_lanes_, &dout_lanes_, &sums_})
      *buffer = take(kTileQueries * stride_);
    weighted_ = take(kTileKeys * stride_);
    for (float** buffer : {&scores_, &dscores_}) *buffer = take(kTileKeys * kTileQueries);
    for (Index lane = 0; lane < kTileQueries; ++lane) {
      const Index query = std::min(queries_.begin + lane, queries_.end - 1);
      last_keys_[lane] = static_cast<std::int32_t>(attention.query_offset + query);
      first_keys_[lane] = static_cast<std::int32_t>(first_key(query));
    }
  }

  void forward() {
    load_rows(q_, q_lanes_, rows_in(attention_.qkv), scale_);
    std::memset(sums_, 0, dim_ * kTileQueries * sizeof(float));
    Floats maxima[kQueryVectors];
    Floats totals[kQueryVectors] = {};
    for (Floats& maximum : maxima) maximum = splat(std::numeric_limits<float>::lowest());

    for_key_tiles(seen_by({0, kTileQueries}), [&](Range keys) {
      gather(weighted_, source_.values(keys), 1);
      for (Index lane = 0; lane < queries_.size(); lane += kPanel) {
        const Range seen = score(keys, lane);
        if (seen.empty()) continue;
        for (Index at = lane; at < lane + kPanel; at += kLanes)
          extend_softmax(maxima[at / kLanes], totals[at / kLanes], seen, at);
        add_weighted(scores_, seen, lane);
      }
    });

    for (Index at = 0; at < queries_.size(); at += kLanes)
      scale_sums(at, 1.0F / totals[at / kLanes]);
    store_sums(attention_.out);
    for_vectors({0, queries_.size()}, [&](auto at) {
      at.set(log_sums(), maxima[at.offset / kLanes] + log(totals[at.offset / kLanes]));
    });
  }

  /// Writes the queries' gradient if `for_queries`, and adds to those of `for_keys` and their
  /// values.
  void backward(const Tensor& dqkv, const Tensor& dout, bool for_queries, Range for_keys) {
    const Range all_seen = seen_by({0, kTileQueries});
    const Range wanted = for_queries ? all_seen : intersect(all_seen, for_keys);
    if (wanted.empty()) return;
    load_rows(q_, q_lanes_, rows_in(attention_.qkv), scale_);
    load_rows(dout_, dout_lanes_, rows_in(dout), 1);
    std::memset(sums_, 0, dim_ * kTileQueries * sizeof(float));
    float logs[kTileQueries] = {};
    float means[kTileQueries] = {};  // of each query's dout . v, weighted by probability
    const Tensor out = rows_in(attention_.out);
    for (Index i = 0; i < queries_.size(); ++i) {
      Chains sums{};
      for_chains(dim_, [&](auto at, Index chain) {
        sums[chain] = fma(at.get(out.row<float>(i)), at.get(dout_ + i * stride_), sums[chain]);
      });
      means[i] = sum_of(sums);
      logs[i] = log_sums()[i];
    }

    const KeyValueHead gradient(dqkv, attention_.keys_values_gradient, attention_, sequence_,
                                kv_head_);
    for_key_tiles(wanted, [&](Range keys) {
      if (for_queries) gather(weighted_, source_.keys(keys), 1);
      for (Index lane = 0; lane < queries_.size(); lane += kPanel) {
        const Range seen = score(keys, lane);
        score_gradients(keys, seen, lane, logs, means);
        if (for_queries && !seen.empty()) add_weighted(dscores_, seen, lane);
      }
      if (for_keys.empty()) return;
      add_to_keys(gradient.keys(keys), keys, dscores_, q_);
      add_to_keys(gradient.values(keys), keys, scores_, dout_);
    });

    if (!for_queries) return;
    for (Index at = 0; at < queries_.size(); at += kLanes) scale_sums(at, splat(scale_));
    store_sums(dqkv);
  }

 private:
  Index first_key(Index query) const {
    const Index end = attention_.query_offset + query + 1;
    Index first = attention_.window > 0 ? std::max<Index>(0, end - attention_.window) : 0;
    if (!attention_.document_starts.empty()) {
      const auto* starts = attention_.document_starts.as<std::int32_t>();
      first = std::max<Index>(first, starts[sequence_ * attention_.length + query]);
    }
    return first;
  }

  /// The keys that any of these lanes sees.
  Range seen_by(Range lanes) const {
    return {first_keys_[lanes.begin], last_keys_[lanes.end - 1] + 1};
  }

  Tensor rows_in(const Tensor& all) const {
    return head_of(all, attention_, sequence_, head_).row_range(queries_);
  }

  float* log_sums() const {
    return attention_.log_sums.as<float>() +
           (sequence_ * attention_.heads + head_) * attention_.length + queries_.begin;
  }

  /// Rows of a wide tensor compete for the same few cache sets, so what is read column by column
  /// is copied first.
  void gather(float* to, const Tensor from, float scale) const {
    const Index dim = dim_;
    const Index stride = stride_;
    const float* values = from.as<float>();
    for (Index row = 0; row < from.rows; ++row, to += stride, values += from.stride) {
      for_vectors({0, dim}, [=](auto at) {
        __builtin_prefetch(values + 8 * from.stride + at.offset);
        store(to + at.offset, at.get(values) * scale);
      });
    }
  }

  void load_rows(float* rows, float* lanes, const Tensor& from, float scale) const {
    gather(rows, from, scale);
    if (from.rows < kTileQueries) std::memset(lanes, 0, dim_ * kTileQueries * sizeof(float));
    transpose(lanes, kTileQueries, rows, stride_, from.rows, dim_);
  }

  void store_sums(const Tensor& all) const {
    const Tensor to = rows_in(all);
    transpose(to.as<float>(), to.stride, sums_, kTileQueries, dim_, to.rows);
  }

  void scale_sums(Index lane, Floats factor) const {
    for (float* sum = sums_ + lane; sum < sums_ + dim_ * kTileQueries; sum += kTileQueries)
      store(sum, load(sum) * factor);
  }

  /// Tiles start at multiples of their size.
  template <typename Body>
  static void for_key_tiles(Range wanted, const Body& body) {
    for (Index tile = wanted.begin / kTileKeys; tile * kTileKeys < wanted.end; ++tile)
      body(intersect(Range{tile, tile + 1}.scaled(kTileKeys), wanted));
  }

  /// out [seen, one panel] = rows [seen, dim] lanes [dim, that panel]
  void multiply_lanes(float* out, const Tensor& rows, const float* lanes, Range seen,
                      Index lane) const {
    multiply_panel(seen.size(), {out + seen.begin * kTileQueries + lane,
                                 kTileQueries,
                                 {rows.row<float>(seen.begin), rows.stride, 1},
                                 {lanes + lane, kTileQueries},
                                 kPanel,
                                 dim_,
                                 Write::replace});
  }

  /// sums [dim, one panel] += weighted^T [dim, seen] weights [seen, that panel]
  void add_weighted(const float* weights, Range seen, Index lane) const {
    multiply_panel(dim_, {sums_ + lane,
                          kTileQueries,
                          {weighted_ + seen.begin * stride_, 1, stride_},
                          {weights + seen.begin * kTileQueries + lane, kTileQueries},
                          kPanel,
                          seen.size(),
                          Write::add});
  }

  /// Scores one panel of queries, with minus infinity where masked. Returns the rows of the tile
  /// that it wrote, which are those that any of the panel's queries sees.
  Range score(Range keys, Index lane) const {
    const Range seen = intersect(keys, seen_by({lane, lane + kPanel}));
    if (seen.empty()) return {};
    multiply_lanes(scores_, source_.keys(keys), q_lanes_, seen.shifted(-keys.begin), lane);
    const auto mask = [&](Range partly_seen) {
      for (Index key = partly_seen.begin; key < partly_seen.end; ++key) {
        for (Index at = lane; at < lane + kPanel; at += kLanes) {
          float* scores = scores_ + (key - keys.begin) * kTileQueries + at;
          const Ints position = Ints{} + static_cast<std::int32_t>(key);
          const Ints sees = (load<Ints>(first_keys_ + at) <= position) &
                            (position <= load<Ints>(last_keys_ + at));
          store(scores, sees ? load(scores) : splat(-kInfinity));
        }
      }
    };
    mask(intersect(seen, {0, first_keys_[lane + kPanel - 1]}));
    mask(intersect(seen, {last_keys_[lane] + 1, seen.end}));
    return seen.shifted(-keys.begin);
  }

  /// Turns new scores into exp(score - maximum), and brings what came before to that maximum.
  void extend_softmax(Floats& maximum, Floats& total, Range seen, Index lane) const {
    float* const first = scores_ + seen.begin * kTileQueries + lane;
    float* const end = scores_ + seen.end * kTileQueries + lane;
    Floats largest = maximum;
    for (const float* at = first; at < end; at += kTileQueries) largest = max(load(at), largest);
    Floats sum{};
    for_exponentials(
        seen.size(), kTileQueries, [=](Whole at) { return at.get(first) - largest; },
        [&](Whole at, Floats weight) {
          at.set(first, weight);
          sum += weight;
        });
    const Floats shrink = exp(maximum - largest);
    scale_sums(lane, shrink);
    total = fma(total, shrink, sum);
    maximum = largest;
  }

  /// Turns one panel's scores into probabilities, and writes their gradients beside them.
  void score_gradients(Range keys, Range seen, Index lane, const float* logs,
                       const float* means) const {
    multiply_lanes(dscores_, source_.values(keys), dout_lanes_, seen, lane);
    for (Index at = lane; at < lane + kPanel; at += kLanes) {
      const Floats log_sum = load(logs + at);
      const Floats mean = load(means + at);
      float* const scores = scores_ + seen.begin * kTileQueries + at;
      float* const dscores = dscores_ + seen.begin * kTileQueries + at;
      for_exponentials(
          seen.size(), kTileQueries, [=](Whole row) { return row.get(scores) - log_sum; },
          [=](Whole row, Floats probability) {
            row.set(scores, probability);
            row.set(dscores, probability * (row.get(dscores) - mean));
          });
      for (const Range unseen : {Range{0, seen.begin}, Range{seen.end, keys.size()}}) {
        for (Index row = unseen.begin; row < unseen.end; ++row) {
          store(scores_ + row * kTileQueries + at, Floats{});
          store(dscores_ + row * kTileQueries + at, Floats{});
        }
      }
    }
  }

  /// out [keys, dim] += weights [keys, queries] rows [queries, dim]
  void add_to_keys(const Tensor& out, Range keys, const float* weights, const float* rows) const {
    for (Index key = keys.begin; key < keys.end;) {
      const Index height = next_tile_rows(keys.end - key);
      const Index skipped = std::max<Index>(0, key - last_keys_[0]);  // queries before the key
      const Scalars left{weights + (key - keys.begin) * kTileQueries + skipped, kTileQueries, 1};
      multiply_tile(height, {out.row<float>(key - keys.begin),
                             out.stride,
                             left,
                             {rows + skipped * stride_, stride_},
                             dim_,
                             queries_.size() - skipped,
                             Write::add});
      key += height;
    }
  }

  const Attention& attention_;
  Index sequence_;
  Index head_;
  Index kv_head_;
  KeyValueHead source_;
  Index dim_;
  Index stride_;
  float scale_;
  Range queries_;
  /// What each lane sees, ends included. Spare lanes repeat the last query. Both never decrease.
  std::int32_t first_keys_[kTileQueries];
  std::int32_t last_keys_[kTileQueries];
  float* q_;           ///< [queries, stride], scaled
  float* dout_;        ///< [queries, stride]
  float* q_lanes_;     ///< [dim, kTileQueries], scaled
  float* dout_lanes_;  ///< [dim, kTileQueries]
  float* sums_;        ///< [dim, kTileQueries]: the output, or the queries' gradient
  float* weighted_;    ///< [keys, stride]: the values, or in the backward pass the keys
  float* scores_;      ///< [keys, kTileQueries]
  float* dscores_;     ///< [keys, kTileQueries]
};

Index work_of(const Attention& attention) {
  return attention.out.size() * ((attention.query_offset + attention.length) / 16 + 4);
}

/// Calls body(tile) for every tile of queries, those that see the most keys first.
template <typename Body>
void for_query_tiles(const Team& team, const Attention& attention, const Body& body) {
  const Index tiles = ceil_div(attention.length, kTileQueries);
  const Index heads = attention.qkv.rows / attention.length * attention.heads;
  for_tasks(team, heads * tiles, work_of(attention), [&](Index task, float* space) {
    const Index head = task / tiles;
    QueryTile tile(attention, head / attention.heads, head % attention.heads,
                   tiles - 1 - task % tiles, space);
    body(tile);
  });
}

}  // namespace

void attention(const Team& team, const Attention& attention) {
  if (attention.out.empty()) return;
  for_query_tiles(team, attention, [](QueryTile& tile) { tile.forward(); });
}

void attention_backward(const Team& team, Tensor dqkv, Tensor dout, const Attention& attention) {
  if (attention.out.empty()) return;
  // One pass takes five products, but gives a thread a whole key-value head. Where those are too
  // few, queries and keys get a pass each, with seven products in all and the same bits.
  const Index groups = attention.qkv.rows / attention.length * attention.kv_heads;
  const Index threads = useful_threads(team, work_of(attention));
  const bool one_pass = 5 * round_up(groups, threads) <= 7 * groups;
  const Range all_keys{attention.first_key, attention.query_offset + attention.length};
  const Index span = one_pass ? all_keys.end : kTileKeys;
  const Index first_span = all_keys.begin / span;
  const Index spans = ceil_div(all_keys.end, span) - first_span;
  const Index group_size = attention.heads / attention.kv_heads;

  for_tasks(team, groups * spans, work_of(attention), [&](Index task, float* space) {
    const Index sequence = task / spans / attention.kv_heads;
    const Index kv_head = task / spans % attention.kv_heads;
    const Range keys =
        intersect(Range{0, 1}.shifted(first_span + task % spans).scaled(span), all_keys);
    const KeyValueHead gradient(dqkv, attention.keys_values_gradient, attention, sequence, kv_head);
    zero(Team{.own = team.own}, gradient.keys(keys));
    zero(Team{.own = team.own}, gradient.values(keys));
    const Index first_query = std::max<Index>(0, keys.begin - attention.query_offset);
    for (Index head = kv_head * group_size; head < (kv_head + 1) * group_size; ++head)
      for (Index tile = first_query / kTileQueries; tile * kTileQueries < attention.length; ++tile)
        QueryTile(attention, sequence, head, tile, space).backward(dqkv, dout, one_pass, keys);
  });
  if (one_pass) return;
  for_query_tiles(team, attention, [&](QueryTile& tile) { tile.backward(dqkv, dout, true, {}); });
}

}  // namespace anygrid::cpu
