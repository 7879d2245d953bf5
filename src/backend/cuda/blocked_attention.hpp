#pragma once

#include "products.hpp"

/// Attention as batched products and a fused softmax, for one block of queries at a time. It takes
/// any type, shape and mask, and its memory is linear in the sequence length. Keys that lie apart
/// are those of one sequence, and end with its last query.
namespace anygrid::cuda {

void blocked_attention(Queue& queue, Products& products, const Attention& attention);
void blocked_attention_backward(Queue& queue, Products& products, Tensor dqkv, Tensor dout,
                                const Attention& attention);

}  // namespace anygrid::cuda
