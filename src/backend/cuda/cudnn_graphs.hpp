#pragma once

#include <compare>
#include <memory>
#include <string>

#include "qkv.hpp"
#include "queue.hpp"

namespace anygrid::cuda {

/// Causal bf16 attention as one cuDNN graph computes it.
struct GraphShape {
  auto operator<=>(const GraphShape&) const = default;

  bool is_backward = false;
  Index sequences = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index length = 0;
  Index window = 0;
  Index qkv_stride = 0;  ///< Also that of its gradient.
  Index out_stride = 0;  ///< Likewise.
};

/// Only their addresses count, which are multiples of 16. Forward leaves the gradients alone.
struct GraphTensors {
  Qkv inputs;
  Tensor out;
  Tensor log_sums;  ///< [sequences, heads, length]
  Qkv gradients;
  Tensor dout;
};

/// All that we ask of cuDNN. Its front end takes a minute to compile, so it is behind this.
class CudnnGraphs {
 public:
  virtual ~CudnnGraphs() = default;

  virtual Index version() const = 0;

  /// Builds the graph at the first call. Returns cuDNN's reason for refusing it, or nothing.
  virtual const std::string& build(const GraphShape& shape) = 0;

  virtual void run(const GraphShape& shape, const GraphTensors& tensors) = 0;
};

struct CudnnSearch {
  std::unique_ptr<CudnnGraphs> graphs;
  std::string reason;  ///< Why there are none.
};

/// In cudnn_graphs.cpp, or in absent/cudnn.cpp if the front end was not found at build time.
CudnnSearch find_cudnn(Queue& queue);

}  // namespace anygrid::cuda
