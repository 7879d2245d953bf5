#include "context_parallel.hpp"

#include "anygrid/core/error.hpp"

namespace anygrid {
namespace {

/// Of the keys and values of this rank's first slices.
Index key_columns(const ModelSetup& setup, Index slices) {
  Index kv_heads = 0;
  for (Index slice = 0; slice < slices; ++slice)
    kv_heads += setup.kv_heads(setup.slices().begin + slice);
  return 2 * kv_heads * setup.model().head_dim;
}

}  // namespace

ContextBuffers allocate_context(Arena& arena, const ModelSetup& setup) {
  const Zigzag& zigzag = setup.zigzag;
  if (!zigzag.is_cut()) return {};
  const auto take = [&](Index rows) {
    return arena.take(Use::communication, setup.dtype, rows,
                      key_columns(setup, setup.slices().size()));
  };
  const Range pairs = zigzag.own_pairs();
  const Index all_tokens = setup.tokens / zigzag.most_tokens() * setup.length;
  return {.keys_values = take(all_tokens),
          .terms = take(pairs.size() * all_tokens),
          .early_term = take(zigzag.parts_of(pairs)[0].end),
          .inbox = take(pairs.size() * zigzag.pairs * setup.tokens)};
}

ContextParallel::ContextParallel(const ModelSetup& setup, Backend& backend, Collectives* group,
                                 const ContextBuffers& buffers)
    : setup_(setup), zigzag_(setup.zigzag), backend_(backend), group_(group), buffers_(buffers) {
  ensure(group != nullptr || !zigzag_.is_cut(), "sequences that are cut have a CP group");
}

Index ContextParallel::sequences_in(const MicroBatch& batch) const {
  return batch.size() / zigzag_.tokens_of(pair_of(batch));
}

ContextParallel::Part ContextParallel::part_of(Index pair, Index sequence, Side side) const {
  const std::array<Range, 2> parts = zigzag_.parts_of(pair);
  const Index first = sequence * zigzag_.tokens_of(pair) + (side == late ? parts[early].size() : 0);
  return {Range{0, parts[side].size()}.shifted(first), parts[side], sequence * zigzag_.length};
}

std::array<Range, 2> ContextParallel::keys_seen_by(Range pairs, Index window) const {
  const std::array<Range, 2> queries = zigzag_.parts_of(pairs);
  const Range first = Zigzag::keys_for(queries[early], window);
  return {first, intersect(Zigzag::keys_for(queries[late], window), {first.end, zigzag_.length})};
}

Range ContextParallel::columns_of(Index slice) const {
  return {key_columns(setup_, slice), key_columns(setup_, slice + 1)};
}

void ContextParallel::share(Tensor keys_values, Index slice, const MicroBatch& batch) {
  if (!zigzag_.is_cut()) return;
  const Tensor gathered = buffers_.keys_values.col_range(columns_of(slice));
  for (Index sequence = 0; sequence < sequences_in(batch); ++sequence) {
    for (const Side side : {early, late}) {
      const Part part = part_of(pair_of(batch), sequence, side);
      backend_.copy(gathered.row_range(part.positions.shifted(part.sequence_row)),
                    keys_values.row_range(part.rows));
    }
  }
}

void ContextParallel::start_gather(const MicroBatch& batch, Index window) {
  if (zigzag_.ranks == 1) return;
  const auto list = [&](std::vector<Message>& messages, int peer, int from, int to, Side side) {
    const Range wanted = keys_seen_by(zigzag_.pairs_of(to), window)[side];
    for (const Range held : zigzag_.parts_of(zigzag_.pairs_of(from))) {
      const Range keys = intersect(held, wanted);
      for (Index sequence = 0; !keys.empty() && sequence < sequences_in(batch); ++sequence)
        messages.push_back(
            {peer, buffers_.keys_values.row_range(keys.shifted(sequence * zigzag_.length))});
    }
  };
  const int me = zigzag_.rank;
  for (const Side side : {early, late}) {
    // Each begins with another peer, so that no link is everyone's first.
    for (int hops = 1; hops < zigzag_.ranks; ++hops) {
      const int to = (me + hops) % zigzag_.ranks;
      const int from = (me + zigzag_.ranks - hops) % zigzag_.ranks;
      list(listed_.sends, to, me, to, side);
      list(listed_.receives, from, from, me, side);
    }
    gathers_[side] = listed_.exchange(*group_);
  }
}

Attention ContextParallel::attention_of(const Part& part, const Attention& whole,
                                        Index slice) const {
  const Range keys = Zigzag::keys_for(part.positions, whole.window);
  Attention attention = whole;
  attention.qkv = whole.qkv.row_range(part.rows);
  attention.out = whole.out.row_range(part.rows);
  attention.log_sums = whole.log_sums.row_range(part.rows);
  attention.length = part.rows.size();
  attention.query_offset = part.positions.begin;
  attention.first_key = keys.begin;
  attention.keys_values =
      buffers_.keys_values.col_range(columns_of(slice)).row_range(keys.shifted(part.sequence_row));
  if (!whole.document_starts.empty())
    attention.document_starts = whole.document_starts.elements(part.rows);
  if (!whole.host_document_starts.empty()) {
    attention.host_document_starts =
        whole.host_document_starts.subspan(part.rows.begin, part.rows.size());
  }
  return attention;
}

void ContextParallel::attend(const Attention& attention, Index slice, const MicroBatch& batch) {
  if (!zigzag_.is_cut()) return backend_.attention(attention);
  for (const Side side : {early, late}) {
    gathers_[side].wait();
    for (Index sequence = 0; sequence < sequences_in(batch); ++sequence)
      backend_.attention(attention_of(part_of(pair_of(batch), sequence, side), attention, slice));
  }
}

Tensor ContextParallel::term_of(Index local_pair) const {
  return buffers_.terms.row_range(
      Range{local_pair, local_pair + 1}.scaled(buffers_.keys_values.rows));
}

void ContextParallel::attend_backward(Tensor dqkv, Tensor dout, const Attention& attention,
                                      Index slice, const MicroBatch& batch) {
  if (!zigzag_.is_cut()) return backend_.attention_backward(dqkv, dout, attention);
  for (Pending& gather : gathers_) gather.wait();
  const Tensor early_term = buffers_.early_term.col_range(columns_of(slice));
  for (Index sequence = 0; sequence < sequences_in(batch); ++sequence) {
    const Tensor term = term_of(batch.pair)
                            .col_range(columns_of(slice))
                            .row_range(Range{sequence, sequence + 1}.scaled(zigzag_.length));
    std::array<Range, 2> keys;
    for (const Side side : {early, late}) {
      const Part part = part_of(pair_of(batch), sequence, side);
      keys[side] = Zigzag::keys_for(part.positions, attention.window);
      Attention call = attention_of(part, attention, slice);
      call.keys_values_gradient = (side == early ? early_term : term).row_range(keys[side]);
      backend_.attention_backward(dqkv.row_range(part.rows), dout.row_range(part.rows), call);
    }
    const Range alone = intersect(keys[early], {0, keys[late].begin});
    const Range both{alone.end, keys[early].end};
    backend_.copy(term.row_range(alone), early_term.row_range(alone));
    backend_.add(term.row_range(both), term.row_range(both), early_term.row_range(both));
  }
}

Tensor ContextParallel::inbox_of(Index local_pair, Index sequences) const {
  const Index cols = buffers_.inbox.cols;
  const Index tokens = sequences * zigzag_.tokens_of(zigzag_.own_pairs().begin + local_pair);
  return buffers_.inbox.matrix(zigzag_.pairs, tokens * cols,
                               local_pair * zigzag_.pairs * setup_.tokens * cols);
}

template <typename Action>
void ContextParallel::for_each_term(Index query_pair, Index key_pair, Index sequences, Index window,
                                    const Action& action) const {
  std::array<Range, 2> seen = keys_seen_by({query_pair, query_pair + 1}, window);
  if (seen[early].end == seen[late].begin) seen = {Range{seen[early].begin, seen[late].end}};
  for (Index sequence = 0; sequence < sequences; ++sequence) {
    for (const Side side : {early, late}) {
      const Part part = part_of(key_pair, sequence, side);
      for (const Range some : seen) {
        const Range keys = intersect(part.positions, some);
        if (keys.empty()) continue;
        action(keys.shifted(part.rows.begin - part.positions.begin),
               keys.shifted(part.sequence_row));
      }
    }
  }
}

void ContextParallel::start_sum(const MicroBatch& batch, Index window) {
  if (!zigzag_.is_cut()) return;
  const Range own = zigzag_.own_pairs();
  const Index sequences = sequences_in(batch);
  backend_.zero(buffers_.inbox);  // For the keys that a pair does not see.
  // Both ranks list their messages by the queries' pair, and then by the keys'.
  for (Index query_pair = 0; query_pair < zigzag_.pairs; ++query_pair) {
    for (Index key_pair = 0; key_pair < zigzag_.pairs; ++key_pair) {
      if (!own.contains(query_pair) && !own.contains(key_pair)) continue;
      for_each_term(query_pair, key_pair, sequences, window, [&](Range rows, Range keys) {
        const auto source = [&] { return term_of(query_pair - own.begin).row_range(keys); };
        if (!own.contains(key_pair))
          return listed_.sends.push_back({zigzag_.rank_of(key_pair), source()});
        const Index cols = buffers_.inbox.cols;
        const Tensor terms = inbox_of(key_pair - own.begin, sequences);
        const Tensor place =
            terms.matrix(rows.size(), cols, query_pair * terms.cols + rows.begin * cols);
        if (own.contains(query_pair)) return backend_.copy(place, source());
        listed_.receives.push_back({zigzag_.rank_of(query_pair), place});
      });
    }
  }
  if (zigzag_.ranks > 1) sum_ = listed_.exchange(*group_);
}

void ContextParallel::finish_sum(const std::vector<Tensor>& dqkv, const MicroBatch& batch) {
  if (!zigzag_.is_cut()) return;
  sum_.wait();
  const Tensor sum = buffers_.keys_values.first_rows(batch.size());  // They are no longer needed.
  backend_.fold(sum.matrix(1, sum.size()), inbox_of(batch.pair, sequences_in(batch)),
                Write::replace);
  for (Index slice = 0; slice < std::ssize(dqkv); ++slice) {
    const Range columns = columns_of(slice);
    const Tensor all = dqkv[slice].first_rows(batch.size());
    backend_.copy(all.col_range({all.cols - columns.size(), all.cols}), sum.col_range(columns));
  }
}

}  // namespace anygrid
