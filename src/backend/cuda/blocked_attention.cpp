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
        q_(split(Qkv(attention.qkv, attention).q)),
        k_(split(Qkv(attention.qkv, attention).k)),
        v_(split(Qkv(attention.qkv, attention).v)) {}

  void forward() {
    const Tensor out = take_like(q_, dtype_);
    for_each_block([&](Scratch& frame, const kernels::ScoreBlock& block) {
      const Tensor weights = frame.take(dtype_, block.scores.rows, block.scores.cols);
      kernels::softmax(queue_, weights, block, attention_);
      multiply(part(out, block.queries), whole(weights), part(v_, block.keys), Write::replace);
    });
    merge(attention_.out, out);
  }

  void backward(Tensor dqkv, Tensor dout_by_token) {
    const Tensor dout = split(dout_by_token);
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
      multiply(whole(dweights), part(dout, queries), flipped(part(v_, keys)), Write::replace);
      kernels::softmax_backward(queue_, weights, dscores, dweights, block, attention_);
      multiply(part(dv, keys), flipped(whole(weights)), part(dout, queries), Write::add);
      multiply(part(dk, keys), flipped(whole(dscores)), part(q_, queries), Write::add);
      multiply(part(dq, queries), whole(dscores), part(k_, keys), Write::replace);
    });
    const Qkv gradients(dqkv, attention_);
    merge(gradients.q, dq);
    merge(gradients.k, dk);
    merge(gradients.v, dv);
  }

 private:
  /// Computes each block's scores against the keys that the causal mask and the window leave.
  template <typename Action>
  void for_each_block(const Action& action) {
    for (Index first = 0; first < blocks_.length; first += blocks_.queries) {
      const Range queries{first, std::min(first + blocks_.queries, blocks_.length)};
      const Index window = attention_.window > 0 ? attention_.window : attention_.length;
      const Index oldest = std::max<Index>(0, first - window + 1);
      const Range keys{oldest - oldest % kRowPadding, queries.end};
      Scratch frame(queue_);
      const Tensor scores = frame.take(DType::f32, batch_ * queries.size() * group_, keys.size());
      multiply(whole(scores), part(q_, queries), flipped(part(k_, keys)), Write::replace);
      action(frame, {scores, queries, keys});
    }
  }

  kernels::HeadLayout layout_of(Tensor x) const {
    return {attention_.kv_heads, x.cols / (attention_.kv_heads * attention_.head_dim),
            attention_.head_dim, attention_.length, blocks_.length};
  }

  Tensor split(Tensor x) {
    const kernels::HeadLayout layout = layout_of(x);
    const Tensor heads =
        scratch_.take(dtype_, batch_ * blocks_.length * layout.group, blocks_.width);
    kernels::split_heads(queue_, heads, x, layout);
    return heads;
  }

  void merge(Tensor x, Tensor heads) { kernels::merge_heads(queue_, x, heads, layout_of(x)); }

  Tensor take_like(Tensor heads, DType dtype) {
    return scratch_.take(dtype, heads.rows, heads.cols);
  }

  Stack whole(Tensor matrices) const {
    return {matrices.first_rows(matrices.rows / batch_), matrices.size() / batch_};
  }

  Stack part(Tensor heads, Range positions) const {
    const Index rows_per_position = heads.rows / (batch_ * blocks_.length);
    return {heads.row_range(positions.scaled(rows_per_position)), heads.size() / batch_};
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
  Tensor q_;
  Tensor k_;
  Tensor v_;
};

template <typename Action>
void for_each_pass(Queue& queue, Products& products, const Attention& attention,
                   const Action& action) {
  const AttentionBlocks blocks(attention.qkv.rows, attention.length, attention.head_dim);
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
