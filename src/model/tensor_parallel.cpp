#include "tensor_parallel.hpp"

namespace anygrid {

TensorParallel::TensorParallel(const ModelSetup& setup, Backend& backend, Collectives& group,
                               const SumBuffers& buffers)
    : setup_(setup), backend_(backend), group_(group), buffers_(buffers) {
  sends_.reserve(setup.slices().size() * group.size());
  receives_.reserve(setup.layout.slices());
}

void TensorParallel::gather(Tensor whole) {
  if (setup_.sequence_parallel) group_.all_gather(whole, by_rows(whole)).wait();
}

Tensor TensorParallel::partial(Tensor whole, Index local_slice) const {
  if (!setup_.exact) return whole;  // A rank has one slice, which is summed in place.
  return buffers_.partials.matrix(whole.rows, whole.cols, local_slice * whole.size());
}

void TensorParallel::start_sum(Tensor whole) {
  if (group_.size() == 1) return;
  if (!setup_.exact) {
    pending_ = setup_.sequence_parallel ? group_.reduce_scatter(whole, by_rows(whole))
                                        : group_.all_reduce(whole);
    return;
  }
  // Each rank folds some of the rows, for which it needs every slice's own term.
  const Partition parts = by_rows(whole);
  const Index count = parts[group_.rank()].size();
  sends_.clear();
  receives_.clear();
  for (int peer = 0; peer < group_.size(); ++peer) {
    for (Index local = 0; local < setup_.slices().size(); ++local) {
      sends_.push_back({peer, partial(whole, local).elements(parts[peer])});
    }
    const Range theirs = setup_.layout.slices_of(peer);
    for (Index slice = theirs.begin; slice < theirs.end; ++slice) {
      receives_.push_back({peer, buffers_.inbox.matrix(1, count, slice * count)});
    }
  }
  pending_ = group_.exchange(sends_, receives_);
}

Tensor TensorParallel::finish_sum(Tensor whole) {
  pending_.wait();
  if (setup_.exact) {
    const Tensor mine = whole.elements(by_rows(whole)[group_.rank()]);
    const Tensor terms = group_.size() == 1 ? buffers_.partials : buffers_.inbox;
    if (!mine.empty())
      backend_.fold(mine, terms.matrix(setup_.layout.slices(), mine.size()), Write::replace);
    group_.all_gather(whole, by_rows(whole)).wait();
  }
  return own(whole);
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
  if (!setup_.sequence_parallel) {
    backend_.rms_norm_backward(dx, write_dx, dweight, write_dweight, dy, x, norm);
    return;
  }
  const Tensor mine = term(0, dweight.size());
  if (x.empty()) {
    backend_.zero(mine);
  } else {
    backend_.rms_norm_backward(dx, write_dx, mine, Write::replace, dy, x, norm);
  }
  backend_.fold(dweight, gather_terms(dweight.size()), write_dweight);
}

}  // namespace anygrid
