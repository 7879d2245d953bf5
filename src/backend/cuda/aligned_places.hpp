#pragma once

#include "anygrid/backend/backend.hpp"
#include "transfers.hpp"

namespace anygrid::cuda {

/// cuDNN's graphs are built for contiguous, aligned tensors alone, so that strides cannot change
/// the bits. Any other tensor gets such a place in scratch memory.
class AlignedPlaces {
 public:
  explicit AlignedPlaces(Queue& queue) : queue_(queue), scratch_(queue) {}

  Tensor for_output(Tensor tensor) {
    if (tensor.empty()) return tensor;
    if (tensor.contiguous() && is_aligned(tensor.elements({0, 1}), 16)) return tensor;
    return scratch_.take(tensor.dtype, tensor.rows, tensor.cols);
  }

  Tensor for_input(Tensor tensor) {
    const Tensor placed = for_output(tensor);
    copy(queue_, placed, tensor);
    return placed;
  }

  Attention for_forward(Attention attention) {
    attention.qkv = for_input(attention.qkv);
    attention.keys_values = for_input(attention.keys_values);
    attention.out = for_output(attention.out);
    attention.log_sums = for_output(attention.log_sums);
    return attention;
  }

  Attention for_backward(Attention attention) {
    for (Tensor* tensor :
         {&attention.qkv, &attention.keys_values, &attention.out, &attention.log_sums})
      *tensor = for_input(*tensor);
    return attention;
  }

 private:
  Queue& queue_;
  Scratch scratch_;
};

}  // namespace anygrid::cuda
