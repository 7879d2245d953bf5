#include "tensor_parallel.hpp"

#include "anygrid/core/error.hpp"

namespace anygrid {
namespace {

/// All but the last piece of an all-reduce can hide.
constexpr Index kAllReducePieces = 4;

/// A product of fewer rows would leave part of a GPU idle.
constexpr Index kFewestRows = 1024;

}  // namespace

TensorParallel::TensorParallel(const ModelSetup& setup, Backend& backend, Collectives& group,
                               const SumBuffers& buffers)
    : setup_(setup), backend_(backend), group_(group), buffers_(buffers) {
  listed_.sends.reserve(setup.slices().size() * group.size());
  listed_.receives.reserve(setup.layout.slices());
  pieces_.reserve(std::max<Index>(group.size(), kAllReducePieces));
  is_computed_.reserve(setup.layout.slices());
}

bool TensorParallel::parts_are_level(Index tokens) const {
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (setup_.tokens_of(rank, tokens) != Partition{tokens, group_.size()}[rank]) return false;
  }
  return true;
}

void TensorParallel::spread(Tensor whole) {
  if (parts_are_level(whole.rows)) return group_.all_gather(whole, by_rows(whole)).wait();
  // Round the ring, so that a rank with a larger part sends no more than the others.
  for (int hops = 1; hops < group_.size(); ++hops) {
    listed_.sends.push_back({peer(1), part_of(peer(1 - hops), whole)});
    listed_.receives.push_back({peer(-1), part_of(peer(-hops), whole)});
    listed_.exchange(group_).wait();
  }
}

void TensorParallel::gather(Tensor whole) {
  if (setup_.sequence_parallel) spread(whole);
}

void TensorParallel::start_gather(Tensor whole) {
  if (!overlaps() || !setup_.sequence_parallel || cuts_matter() || !parts_are_level(whole.rows))
    return gather(whole);
  for (int hops = 1; hops < group_.size(); ++hops) {
    listed_.sends.push_back({peer(hops), own(whole)});
    listed_.receives.push_back({peer(-hops), part_of(peer(-hops), whole)});
    pieces_.push_back(listed_.exchange(group_));
  }
}

void TensorParallel::multiply_gathered(Index tokens, const RowProduct& product) {
  if (pieces_.empty()) return product({0, tokens});  // Also for a rank's later slices.
  for (int hops = 0; hops < group_.size(); ++hops) {
    if (hops > 0) pieces_[hops - 1].wait();
    product(Partition{tokens, group_.size()}[peer(-hops)]);
  }
  pieces_.clear();
}

Tensor TensorParallel::partial(Tensor whole, Index local_slice) const {
  if (setup_.slices().size() == 1) return whole;
  return buffers_.partials.matrix(whole.rows, whole.cols, local_slice * whole.size());
}

void TensorParallel::start_sum(Tensor whole) {
  if (group_.size() == 1) return;
  if (!setup_.exact) {
    pending_ = setup_.sequence_parallel ? group_.reduce_scatter(whole, by_rows(whole))
                                        : group_.all_reduce(whole);
    return;
  }
  for (int hops = 1; hops < group_.size(); ++hops) list_terms(whole, peer(hops), peer(-hops));
  pending_ = listed_.exchange(group_);
}

Tensor TensorParallel::finish_sum(Tensor whole) {
  pending_.wait();
  return setup_.exact && setup_.layout.slices() > 1 ? fold_terms(whole) : own(whole);
}

Partition TensorParallel::pieces_of(Index tokens) const {
  // Where the cut can change a bit, exact mode makes the same one on every grid, overlap or not.
  if (cuts_matter())
    return {tokens, std::clamp<Index>(tokens / kFewestRows, 1, setup_.layout.slices())};
  if (!overlaps()) return {tokens, 1};
  if (!setup_.exact && !setup_.sequence_parallel) return {tokens, kAllReducePieces};
  return {tokens, parts_are_level(tokens) ? group_.size() : setup_.layout.slices()};
}

Tensor TensorParallel::multiply_and_sum(Tensor whole, const RowProduct& product) {
  const Partition pieces = pieces_of(whole.rows);
  if (overlaps() && (setup_.exact || setup_.sequence_parallel)) {
    multiply_round_the_ring(whole, pieces, product);
    return fold_terms(whole);
  }
  for (Index piece = 0; piece < pieces.parts && !pieces[piece].empty(); ++piece) {
    product(pieces[piece]);
    if (overlaps()) pieces_.push_back(group_.all_reduce(whole.row_range(pieces[piece])));
  }
  wait_for_pieces();
  return overlaps() ? whole : sum(whole);
}

/// Each rank computes its next neighbour's rows first and its own last, so that every link is busy.
void TensorParallel::multiply_round_the_ring(Tensor whole, Partition pieces,
                                             const RowProduct& product) {
  is_computed_.assign(pieces.parts, false);
  for (int hops = 1; hops <= group_.size(); ++hops) {
    const Range theirs = setup_.tokens_of(peer(hops), whole.rows);
    for (Index piece = 0; piece < pieces.parts; ++piece) {
      if (is_computed_[piece] || intersect(pieces[piece], theirs).empty()) continue;
      product(pieces[piece]);
      is_computed_[piece] = true;
    }
    if (hops == group_.size()) break;
    list_terms(whole, peer(hops), peer(-hops));
    pieces_.push_back(listed_.exchange(group_));
  }
  wait_for_pieces();
}

void TensorParallel::list_terms(Tensor whole, int to, int from) {
  for (Index local = 0; local < setup_.slices().size(); ++local)
    listed_.sends.push_back({to, part_of(to, partial(whole, local))});
  const Index count = part_of(group_.rank(), whole).size();
  const Range theirs = setup_.layout.slices_of(from);
  for (Index slice = theirs.begin; slice < theirs.end; ++slice)
    listed_.receives.push_back({from, buffers_.inbox.matrix(1, count, slice * count)});
}

Tensor TensorParallel::fold_terms(Tensor whole) {
  const Tensor mine = part_of(group_.rank(), whole);
  Tensor terms = part_of(group_.rank(), partial(whole, 0));
  terms.rows = setup_.slices().size();
  terms.stride = whole.size();
  if (group_.size() > 1 && !mine.empty()) {
    // One fold must see all terms, since it rounds to the compute type at its end.
    const Tensor all = buffers_.inbox.matrix(setup_.layout.slices(), mine.size());
    backend_.copy(all.row_range(setup_.slices()), terms);
    terms = all;
  }
  if (!mine.empty()) backend_.fold(mine, terms, Write::replace);
  if (!setup_.sequence_parallel) spread(whole);
  return own(whole);
}

void TensorParallel::wait_for_pieces() {
  for (Pending& piece : pieces_) piece.wait();
  pieces_.clear();
}

Tensor TensorParallel::term(Index local_slice, Index count) const {
  return buffers_.terms.matrix(1, count, (setup_.slices().begin + local_slice) * count);
}

Tensor TensorParallel::gather_terms(Index count) {
  const Tensor terms = buffers_.terms.matrix(setup_.layout.slices(), count);
  group_.all_gather(terms, by_rows(terms)).wait();
  return terms;
}

void TensorParallel::norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight,
                                   Tensor dy, Tensor x, const Norm& norm) {
  const Index slices = setup_.layout.slices();
  if (slices == 1 || (!setup_.sequence_parallel && !setup_.exact)) {
    backend_.rms_norm_backward(dx, write_dx, dweight, write_dweight, dy, x, norm);
    return;
  }
  const Range mine = setup_.sequence_parallel ? setup_.slices() : Range{0, slices};
  const Tensor terms = buffers_.terms.matrix(slices, dweight.size());
  // A rank's tokens fall into its slices as all tokens do into all slices: the longer shares first.
  const Partition shares{x.rows, mine.size()};
  for (Index share = 0; share < shares.parts; ++share) {
    const Range rows = shares[share];
    const Tensor term = terms.row_range(Range{share, share + 1}.shifted(mine.begin));
    if (rows.empty()) {
      backend_.zero(term);
    } else {
      backend_.rms_norm_backward(dx.row_range(rows), write_dx, term, Write::replace,
                                 dy.row_range(rows), x.row_range(rows), norm);
    }
  }
  if (setup_.sequence_parallel) gather_terms(dweight.size());
  backend_.fold(dweight, terms, write_dweight);
}

}  // namespace anygrid
