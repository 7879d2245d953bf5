#pragma once

#include "anygrid/backend/backend.hpp"
#include "queue.hpp"

/// Our own kernels. Those named like an operation of Backend are that operation.
namespace anygrid::cuda::kernels {

// elementwise.cu
void convert(const Queue& queue, Tensor out, Tensor in);
void add(const Queue& queue, Tensor out, Tensor a, Tensor b);
void fold(const Queue& queue, Tensor out, Tensor terms, Write write);
void rope(const Queue& queue, Tensor x, Tensor positions, Tensor angles, bool inverse);
void swiglu(const Queue& queue, Tensor out, Tensor gate_up);
void swiglu_backward(const Queue& queue, Tensor gate_up, Tensor dout);

// vocabulary.cu
void embed(const Queue& queue, Tensor out, Tensor table, Tensor tokens, Range vocabulary);
void embed_backward(Queue& queue, Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                    Index skipped_token);
void logit_statistics(const Queue& queue, Tensor statistics, Tensor logits, const HeadSlice& slice);
void cross_entropy(const Queue& queue, Tensor loss, Tensor log_sums, Tensor statistics,
                   Tensor labels, float z_loss);
/// Overwrites the logits with their gradient.
void logit_gradients(const Queue& queue, Tensor logits, const HeadSlice& slice, Tensor log_sums,
                     float z_loss);

// experts.cu
void route(const Queue& queue, const Routing& routing);
void route_backward(Queue& queue, const Routing& routing, Tensor dots, const BalanceLoss& balance);
void gather_rows(const Queue& queue, Tensor out, Tensor in, Tensor picks, Tensor weights);
void dot_rows(const Queue& queue, Tensor out, Tensor a, Tensor b);

// norm.cu
/// Unless `b` is empty, first writes sum = a + b, and normalises that in place of `a`.
void add_rms_norm(const Queue& queue, Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm);
void rms_norm_backward(Queue& queue, Tensor dx, Write write_dx, Tensor dweight, Write write_dweight,
                       Tensor dy, Tensor x, const Norm& norm);

// optimizer.cu
void add_squares(Queue& queue, Tensor total, Tensor x);
void bin_squares(const Queue& queue, Tensor bins, Tensor x);
void adamw(const Queue& queue, const AdamTensors& tensors, const AdamStep& step);
void add_checksum(const Queue& queue, Tensor result, Tensor values, Index first, Index row_length);

// softmax.cu

/// Heads as blocked attention holds them: [sequences, kv_heads, padded_length, group] rows of a
/// padded width, so that the queries that share a KV head form one matrix. Padding is zero.
struct HeadLayout {
  Index kv_heads = 0;
  Index group = 1;  ///< Heads for each KV head: 1 for keys and values.
  Index head_dim = 0;
  Index length = 0;
  Index padded_length = 0;
};

/// From and to x [T, kv_heads group head_dim].
void split_heads(const Queue& queue, Tensor heads, Tensor x, const HeadLayout& layout);
void merge_heads(const Queue& queue, Tensor x, Tensor heads, const HeadLayout& layout);

/// Unscaled float32 scores: [sequences, kv_heads, queries, group] rows, by keys.
struct ScoreBlock {
  Tensor scores;
  Range queries;
  Range keys;  ///< Counted from Attention::first_key.
};

/// Writes the masked softmax of the scores, and `log_sums` as [sequences, heads, length].
void softmax(const Queue& queue, Tensor weights, const ScoreBlock& block,
             const Attention& attention);

/// Writes the softmax again, and the scores' gradient, given the softmax's in float32.
void softmax_backward(const Queue& queue, Tensor weights, Tensor dscores, Tensor dweights,
                      const ScoreBlock& block, const Attention& attention);

}  // namespace anygrid::cuda::kernels
