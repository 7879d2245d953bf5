#include "ends.hpp"

namespace anygrid {

Ends::Ends(const ModelSetup& setup, Backend& backend, TensorParallel& tp,
           const ModelScratch& scratch)
    : setup_(setup),
      backend_(backend),
      tp_(tp),
      scratch_(scratch),
      norm_(find_place(setup, setup.layout.table().norm_unit(), Role::final_norm)) {
  for (Index local = 0; local < setup.slices().size(); ++local) {
    slices_.push_back(
        {local, setup.vocabulary(setup.slices().begin + local),
         find_place(setup, ParameterTable::embedding_unit(), Role::embedding, local)});
  }
}

void Ends::embed(Tensor x, const MicroBatch& batch, Tensor weights) {
  const Tensor embedded = scratch_.update.first_rows(batch.size());
  for (const Slice& slice : slices_) {
    backend_.embed(tp_.partial(embedded, slice.local), slice.matrix.in(weights), batch.tokens,
                   slice.vocabulary);
  }
  backend_.copy(x, tp_.sum(embedded));
}

void Ends::embed_backward(const Gradient& gradient, const MicroBatch& batch) {
  const Tensor dy = scratch_.dresidual.first_rows(batch.size());
  tp_.gather(dy);
  for (const Slice& slice : slices_) {
    const Tensor dtable = slice.matrix.in(gradient.flat);
    if (gradient.write == Write::replace) backend_.zero(dtable);
    backend_.embed_backward(dtable, dy, batch.tokens, slice.vocabulary,
                            setup_.model().pad_token.value_or(-1));
  }
}

void Ends::final_norm(Tensor x, const MicroBatch& batch, Tensor weights) {
  const Tensor normalised = scratch_.head_input.first_rows(batch.size());
  backend_.rms_norm(tp_.own(normalised), x, norm(weights));
  tp_.gather(normalised);
}

void Ends::final_norm_backward(const Gradient& gradient, Tensor x, const MicroBatch& batch,
                               Tensor weights) {
  const Tensor dx = tp_.own(scratch_.dresidual.first_rows(batch.size()));
  const Tensor dy = tp_.own(scratch_.update.first_rows(batch.size()));
  tp_.norm_backward(dx, Write::replace, norm_.in(gradient.flat), gradient.write, dy, x,
                    norm(weights));
}

void Ends::head(const Gradient* gradient, const MicroBatch& batch, Tensor weights) {
  const Tensor dinput = scratch_.update.first_rows(batch.size());
  for (Index first = 0; first < batch.size(); first += scratch_.head_chunk) {
    const Range tokens{first, std::min(first + scratch_.head_chunk, batch.size())};
    const Index count = tokens.size();
    const Tensor log_sums = scratch_.log_sums.elements({0, count});
    for (const Slice& slice : slices_) {
      backend_.head_statistics(tp_.term(slice.local, 3 * count).matrix(count, 3),
                               head_slice(slice, tokens, batch, weights));
    }
    backend_.cross_entropy(batch.loss, log_sums, tp_.gather_terms(3 * count),
                           batch.labels.elements(tokens), setup_.z_loss);
    if (gradient == nullptr) continue;
    for (const Slice& slice : slices_) {
      backend_.head_backward(tp_.partial(dinput, slice.local).row_range(tokens),
                             slice.matrix.in(gradient->flat),
                             first == 0 ? gradient->write : Write::add,
                             head_slice(slice, tokens, batch, weights), log_sums, setup_.z_loss);
    }
  }
  if (gradient != nullptr) tp_.sum(dinput);
}

HeadSlice Ends::head_slice(const Slice& slice, Range tokens, const MicroBatch& batch,
                           Tensor weights) const {
  return {.x = scratch_.head_input.row_range(tokens),
          .weight = slice.matrix.in(weights),
          .labels = batch.labels.elements(tokens),
          .vocabulary = slice.vocabulary,
          .scratch = scratch_.head[slice.local]};
}

Norm Ends::norm(Tensor weights) const {
  return {norm_.in(weights), static_cast<float>(setup_.model().norm_epsilon)};
}

}  // namespace anygrid
