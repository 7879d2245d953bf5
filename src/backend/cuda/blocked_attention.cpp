#include "blocked_attention.hpp"

#include "../cuda_sizes.hpp"
#include "kernels.hpp"
#include "qkv.hpp"
#include "transfers.hpp"

namespace anygrid::cuda {
namespace {

/// The first of a batch of matrices, one for each sequence and KV head.
struct Stack {
  Operand first;
  Index step = 0;
};

Stack flipped(const Stack& stack) {
  return {transposed(stack.first.tensor), stack.step};
}

/// A few whole sequences, whose heads are copied to scratch memory as kernels::HeadLayout says.
class BlockedPass {
 public:
  BlockedPass(Queue& queue, Products& products, const Attention& attention,
              const AttentionBlocks& blocks)
      : queue_(queue),
        products_(products),
        scratch_(queue),
        attention_(attention),
        blocks_(blocks),
        dtype_(attention.qkv.dtype),
        group_(attention.heads / attention.kv_heads),
        batch_(attention.qkv.rows / attention.length * attention.kv_heads),
        query_layout_{attention.kv_heads, group_, attention.head_dim, attention.length,
                      blocks.length},
        key_layout_{attention.kv_heads, 1, attention.head_dim, used_keys(attention), blocks.keys},
        q_(split(Qkv::inputs(attention).q, query_layout_)),
        k_(split(Qkv::inputs(attention).k, key_layout_)),
        v_(split(Qkv::inputs(attention).v, key_layout_)) {}

  void forward() {
    const Tensor out = take_like(q_, dtype_);
    for_each_block([&](Scratch& frame, const kernels::ScoreBlock& block) {
      const Tensor weights = frame.take(dtype_, block.scores.rows, block.scores.cols);
      kernels::softmax(queue_, weights, block, attention_);
      multiply(at_queries(out, block.queries), whole(weights), at_keys(v_, block.keys),
               Write::replace);
    });
    kernels::merge_heads(queue_, attention_.out, out, query_layout_);
  }

  void backward(Tensor dqkv, Tensor dout_by_token) {
    const Tensor dout = split(dout_by_token, query_layout_);
    const Tensor dq = take_like(q_, dtype_);
    const Tensor dk = take_like(k_, DType::f32);
    const Tensor dv = take_like(v_, DType::f32);
    zero(queue_, dk);
    zero(queue_, dv);
    for_each_block([&](Scratch& frame, const kernels::ScoreBlock& block) {
      const auto& [scores, queries, keys] = block;
      const Tensor dweights = frame.take(DType::f32, scores.rows, scores.cols);
      const Tensor weights = frame.take(dtype_, scores.rows, scores.cols);
      const Tensor dscores = frame.take(dtype_, scores.rows, scores.cols);
      multiply(whole(dweights), at_queries(dout, queries), flipped(at_keys(v_, keys)),
               Write::replace);
      kernels::softmax_backward(queue_, weights, dscores, dweights, block, attention_);
      multiply(at_keys(dv, keys), flipped(whole(weights)), at_queries(dout, queries), Write::add);
      multiply(at_keys(dk, keys), flipped(whole(dscores)), at_queries(q_, queries), Write::add);
      multiply(at_queries(dq, queries), whole(dscores), at_keys(k_, keys), Write::replace);
    });
    const Qkv gradients = Qkv::gradients(dqkv, attention_);
    kernels::merge_heads(queue_, gradients.q, dq, query_layout_);
    kernels::merge_heads(queue_, gradients.k, dk, key_layout_);
    kernels::merge_heads(queue_, gradients.v, dv, key_layout_);
  }

 private:
  /// The rows of the keys that the causal mask and the window leave, widened to multiples of the
  /// padding.
  Range keys_seen_by(Range queries) const {
    const Range positions = queries.shifted(attention_.query_offset - attention_.first_key);
    const Index window = attention_.window > 0 ? attention_.window : blocks_.keys;
    const Index oldest = std::max<Index>(0, positions.begin - window + 1);
    return {oldest - oldest % kRowPadding,
            std::min(round_up(positions.end, kRowPadding), blocks_.keys)};
  }

  /// Computes the scores of each block of queries.
  template <typename Action>
  void for_each_block(const Action& action) {
    for (Index first = 0; first < blocks_.length; first += blocks_.queries) {
      const Range queries{first, std::min(first + blocks_.queries, blocks_.length)};
      const Range keys = keys_seen_by(queries);
      Scratch frame(queue_);
      const Tensor scores = frame.take(DType::f32, batch_ * queries.size() * group_, keys.size());
      multiply(whole(scores), at_queries(q_, queries), flipped(at_keys(k_, keys)), Write::replace);
      action(frame, {scores, queries, keys});
    }
  }

  Tensor split(Tensor x, const kernels::HeadLayout& layout) {
    const Tensor heads =
        scratch_.take(dtype_, batch_ * layout.padded_length * layout.group, blocks_.width);
    kernels::split_heads(queue_, heads, x, layout);
    return heads;
  }

  Tensor take_like(Tensor heads, DType dtype) {
    return scratch_.take(dtype, heads.rows, heads.cols);
  }

  Stack whole(Tensor matrices) const {
    return {matrices.first_rows(matrices.rows / batch_), matrices.size() / batch_};
  }

  Stack at_queries(Tensor heads, Range queries) const {
    return {heads.row_range(queries.scaled(group_)), heads.size() / batch_};
  }

  Stack at_keys(Tensor heads, Range keys) const {
    return {heads.row_range(keys), heads.size() / batch_};
  }

  void multiply(const Stack& out, const Stack& a, const Stack& b, Write write) {
    products_.multiply(out.first.tensor, a.first, b.first, write,
                       {batch_, out.step, a.step, b.step});
  }

  Queue& queue_;
  Products& products_;
  Scratch scratch_;
  Attention attention_;
  AttentionBlocks blocks_;
  DType dtype_;
  Index group_;
  Index batch_;
  kernels::HeadLayout query_layout_;
  kernels::HeadLayout key_layout_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
};

template <typename Action>
void for_each_pass(Queue& queue, Products& products, const Attention& attention,
                   const Action& action) {
  const AttentionBlocks blocks(shape_of(attention));
  const Index step = blocks.sequences * attention.length;
  for (Index first = 0; first < attention.qkv.rows; first += step) {
    const Range tokens{first, std::min(first + step, attention.qkv.rows)};
    BlockedPass pass(queue, products, tokens_of(attention, tokens), blocks);
    action(pass, tokens);
  }
}

}  // namespace

void blocked_attention(Queue& queue, Products& products, const Attention& attention) {
  for_each_pass(queue, products, attention, [](BlockedPass& pass, Range) { pass.forward(); });
}

void blocked_attention_backward(Queue& queue, Products& products, Tensor dqkv, Tensor dout,
                                const Attention& attention) {
  for_each_pass(queue, products, attention, [&](BlockedPass& pass, Range tokens) {
    pass.backward(dqkv.row_range(tokens), dout.row_range(tokens));
  });
}

}  // namespace anygrid::cuda
