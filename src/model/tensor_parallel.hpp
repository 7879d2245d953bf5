#pragma once

#include <functional>
#include <vector>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/model/buffers.hpp"
#include "message_list.hpp"

// The collectives of tensor parallelism (Shoeybi et al. 2019, arXiv:1909.08053), and of sequence
// parallelism (Korthikanti et al. 2022, arXiv:2205.05198). With `tp_overlap`, the forward pass cuts
// its products by tokens and sends each piece while the next is computed (Wang et al. 2023,
// "Overlap Communication with Dependent Computation via Decomposition in Large Deep Learning
// Models").
namespace anygrid {

/// What joins the tensor slices: the one place where the normal, sequence-parallel and exact modes
/// differ. Every call is collective over TP. A `whole` tensor is [T, hidden] and contiguous.
class TensorParallel {
 public:
  /// Computes these rows of a product.
  using RowProduct = std::function<void(Range rows)>;

  TensorParallel(const ModelSetup& setup, Backend& backend, Collectives& group,
                 const SumBuffers& buffers);

  /// The rows that this rank keeps.
  Tensor own(Tensor whole) const { return whole.row_range(setup_.own_tokens(whole.rows)); }

  /// The part of an [own, n] buffer that a micro-batch of `tokens` fills.
  Tensor own_rows(Tensor buffer, Index tokens) const {
    return buffer.first_rows(setup_.own_tokens(tokens).size());
  }

  /// Fills in the other ranks' rows.
  void gather(Tensor whole);

  /// The same, but the rows may still be on their way until multiply_gathered has had them.
  void start_gather(Tensor whole);
  void multiply_gathered(Index tokens, const RowProduct& product);

  /// Where a local slice writes its term of a sum over all slices.
  Tensor partial(Tensor whole, Index local_slice) const;

  /// Begins that sum; other work can go on until finish_sum, which returns own(whole).
  void start_sum(Tensor whole);
  Tensor finish_sum(Tensor whole);
  Tensor sum(Tensor whole) {
    start_sum(whole);
    return finish_sum(whole);
  }

  /// Has `product` write every local slice's partial(), and returns their sum.
  Tensor multiply_and_sum(Tensor whole, const RowProduct& product);

  /// Where a local slice writes `count` float32 numbers that all ranks need.
  Tensor term(Index local_slice, Index count) const;

  /// All slices' terms, [slices, count].
  Tensor gather_terms(Index count);

  /// RMSNorm's backward pass over this rank's rows. `dweight` covers all ranks' rows, and in
  /// exact mode it has one term for each slice's tokens, whoever holds them.
  void norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight, Tensor dy,
                     Tensor x, const Norm& norm);

 private:
  Partition by_rows(Tensor whole) const { return {whole.rows, group_.size(), whole.cols}; }

  /// The rows whose sum a rank computes, as a vector.
  Tensor part_of(int rank, Tensor whole) const {
    return whole.elements(setup_.tokens_of(rank, whole.rows).scaled(whole.cols));
  }

  /// Whether those parts are by_rows(). They may not be where a rank has several slices.
  bool parts_are_level(Index tokens) const;

  /// Gives all ranks each rank's part.
  void spread(Tensor whole);

  bool overlaps() const { return setup_.tp_overlap && group_.size() > 1; }

  /// Whether cutting a product by rows would make exact mode's bits depend on the cut.
  bool cuts_matter() const { return setup_.exact && !backend_.product_rows_are_independent(); }

  /// The rank that lies `hops` further round the ring, or back if that is negative.
  int peer(int hops) const { return (group_.rank() + group_.size() + hops) % group_.size(); }

  /// How multiply_and_sum cuts its product.
  Partition pieces_of(Index tokens) const;
  void multiply_round_the_ring(Tensor whole, Partition pieces, const RowProduct& product);

  /// Lists the messages that give `to` the terms of its rows, and this rank those of `from`.
  void list_terms(Tensor whole, int to, int from);

  /// Sums the terms of this rank's rows, in the order of the slices.
  Tensor fold_terms(Tensor whole);
  void wait_for_pieces();

  const ModelSetup& setup_;
  Backend& backend_;
  Collectives& group_;
  SumBuffers buffers_;
  Pending pending_;
  std::vector<Pending> pieces_;  ///< In flight.
  std::vector<bool> is_computed_;
  MessageList listed_;
};

}  // namespace anygrid
