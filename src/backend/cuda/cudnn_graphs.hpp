#pragma once

#include <compare>
#include <memory>
#include <string>

#include "../attention_forms.hpp"
#include "qkv.hpp"
#include "queue.hpp"

namespace anygrid::cuda {

enum class GraphPass { forward, backward };

/// Causal bf16 attention as one cuDNN graph computes it.
struct GraphShape {
  /// A graph for these KV heads of the attention, and for `batch` sequences or documents.
  static GraphShape of(const Attention& attention, AttentionForm form, GraphPass pass, Index batch,
                       Index kv_heads) {
    const StepShape sizes = shape_of(attention);
    const bool is_in_bias = form == AttentionForm::bias && sizes.keys > 0;
    return {.form = form,
            .pass = pass,
            .deterministic = attention.deterministic || pass == GraphPass::forward,
            .batch = batch,
            .heads = kv_heads * (attention.heads / attention.kv_heads),
            .kv_heads = kv_heads,
            .head_dim = attention.head_dim,
            .length = attention.length,
            .window = is_in_bias ? 0 : sizes.window,
            .qkv_stride = attention.qkv.cols,
            .out_stride = attention.out.cols,
            .tokens = form == AttentionForm::ragged ? attention.qkv.rows : 0,
            .keys = sizes.keys,
            .kv_stride = sizes.keys > 0 ? attention.keys_values.cols : attention.qkv.cols};
  }

  auto operator<=>(const GraphShape&) const = default;

  /// Elements from one token to the next. A ragged graph keeps float32 copies that are laid out
  /// like its gradients, so it gets those as three matrices; the others write them like their
  /// inputs.
  Index dq_stride() const { return form == AttentionForm::ragged ? out_stride : qkv_stride; }
  Index dkv_stride() const {
    return form == AttentionForm::ragged ? kv_heads * head_dim : kv_stride;
  }

  Index key_length() const { return keys > 0 ? keys : length; }

  AttentionForm form = AttentionForm::causal;
  GraphPass pass = GraphPass::forward;
  bool deterministic = true;
  Index batch = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index length = 0;  ///< Of a sequence, and so of the longest document.
  Index window = 0;
  Index qkv_stride = 0;
  Index out_stride = 0;  ///< Also that of its gradient.
  Index tokens = 0;      ///< Ragged: the most that its documents have together.
  Index keys = 0;        ///< If they lie apart; the last one is at the last query's position.
  Index kv_stride = 0;
};

/// Where a ragged graph's documents lie. Offsets are [batch + 1] int64, and count elements.
struct DocumentTable {
  Tensor lengths;      ///< [batch] int32; 0 for a spare entry.
  Tensor key_lengths;  ///< The first is larger if that document began before the first query.
  Tensor q_offsets;
  Tensor kv_offsets;
  Tensor out_offsets;  ///< Also of dout and dq.
  Tensor dkv_offsets;
  Tensor log_sum_offsets;
};

/// Only their addresses count, which are multiples of 16. Those that a graph lacks stay empty.
struct GraphTensors {
  Qkv inputs;
  Tensor out;
  Tensor log_sums;  ///< [batch, heads, length]; ragged: [tokens, heads]
  Qkv gradients;
  Tensor dout;
  Tensor bias;  ///< [batch, length, keys]
  DocumentTable documents;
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
