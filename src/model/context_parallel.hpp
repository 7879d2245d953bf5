#pragma once

#include <array>
#include <vector>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/model/buffers.hpp"
#include "message_list.hpp"

// Context parallelism by gathering keys and values, as in Llama 3 (Grattafiori et al. 2024,
// arXiv:2407.21783). No softmax is merged from pieces, so no bit depends on who holds a key.
namespace anygrid {

ContextBuffers allocate_context(Arena& arena, const ModelSetup& setup);

/// Attention over sequences that a Zigzag has cut. A micro-batch has the tokens of one pair: for
/// each sequence, its early part and then its late part. Only keys that some query sees travel. If
/// sequences are whole, attention goes straight to the back end and all else does nothing.
class ContextParallel {
 public:
  /// `group` may be null if sequences are whole.
  ContextParallel(const ModelSetup& setup, Backend& backend, Collectives* group,
                  const ContextBuffers& buffers);

  /// Takes in a local slice's keys and values, [T, 2 kv_heads d].
  void share(Tensor keys_values, Index slice, const MicroBatch& batch);

  /// Once all local pairs and slices are shared. Collective over CP; `batch` is any of the pairs.
  void start_gather(const MicroBatch& batch, Index window);

  /// `attention` describes the pair's rows as if they were whole sequences. The early parts are
  /// computed while the keys that only the late parts see are on their way.
  void attend(const Attention& attention, Index slice, const MicroBatch& batch);

  /// Writes the queries' columns of `dqkv`, and this pair's term of the keys' and values' gradient.
  void attend_backward(Tensor dqkv, Tensor dout, const Attention& attention, Index slice,
                       const MicroBatch& batch);

  /// Sends all local pairs' terms to the keys' owners. Collective, like start_gather.
  void start_sum(const MicroBatch& batch, Index window);

  /// Adds the terms in the order of the pairs, and completes each local slice's `dqkv` with them.
  void finish_sum(const std::vector<Tensor>& dqkv, const MicroBatch& batch);

 private:
  enum Side { early, late };

  /// One part of one sequence.
  struct Part {
    Range rows;  ///< Among its pair's tokens.
    Range positions;
    Index sequence_row = 0;  ///< Of position 0, in a buffer of whole sequences.
  };

  Index pair_of(const MicroBatch& batch) const { return zigzag_.own_pairs().begin + batch.pair; }
  Index sequences_in(const MicroBatch& batch) const;
  Part part_of(Index pair, Index sequence, Side side) const;

  /// The keys that these pairs' early parts see, and the further ones that their late parts see.
  std::array<Range, 2> keys_seen_by(Range pairs, Index window) const;

  /// A local slice's columns, in buffers that have all of them side by side.
  Range columns_of(Index slice) const;

  Attention attention_of(const Part& part, const Attention& whole, Index slice) const;
  Tensor term_of(Index local_pair) const;

  /// [pairs, tokens n]: every pair's term for the keys of one local pair.
  Tensor inbox_of(Index local_pair, Index sequences) const;

  /// Calls action(rows among the keys' pair's tokens, rows in a buffer of whole sequences) for each
  /// run of that pair's keys to which the queries' pair adds a term.
  template <typename Action>
  void for_each_term(Index query_pair, Index key_pair, Index sequences, Index window,
                     const Action& action) const;

  const ModelSetup& setup_;
  const Zigzag& zigzag_;
  Backend& backend_;
  Collectives* group_;
  ContextBuffers buffers_;
  std::array<Pending, 2> gathers_;  ///< By the side that first needs them.
  Pending sum_;
  MessageList listed_;
};

}  // namespace anygrid
