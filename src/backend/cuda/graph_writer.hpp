#pragma once

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>

#include "cudnn_graphs.hpp"

namespace anygrid::cuda {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum Uid : std::int64_t { kQ = 1, kK, kV, kOut, kLogSums, kDq, kDk, kDv, kDout };

/// Describes one graph. Dimensions are [sequences, heads, length, head_dim], and the strides read
/// them straight out of our token-major matrices.
class GraphWriter {
 public:
  GraphWriter(fe::graph::Graph& graph, const GraphShape& shape) : graph_(graph), shape_(shape) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void write() {
    const GraphTensor q = input(kQ, shape_.heads, shape_.qkv_stride);
    const GraphTensor k = input(kK, shape_.kv_heads, shape_.qkv_stride);
    const GraphTensor v = input(kV, shape_.kv_heads, shape_.qkv_stride);
    if (!shape_.is_backward) {
      auto options = masked<fe::graph::SDPA_attributes>();
      options.set_generate_stats(true);
      const auto [out, log_sums] = graph_.sdpa(q, k, v, options);
      as_heads(out->set_output(true), kOut, shape_.heads, shape_.out_stride);
      as_log_sums(log_sums->set_output(true));
      return;
    }
    const GraphTensor out = input(kOut, shape_.heads, shape_.out_stride);
    const GraphTensor dout = input(kDout, shape_.heads, shape_.out_stride);
    fe::graph::Tensor_attributes log_sums;
    as_log_sums(log_sums);
    auto options = masked<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(true);
    const auto [dq, dk, dv] =
        graph_.sdpa_backward(q, k, v, out, dout, graph_.tensor(log_sums), options);
    as_heads(dq->set_output(true), kDq, shape_.heads, shape_.qkv_stride);
    as_heads(dk->set_output(true), kDk, shape_.kv_heads, shape_.qkv_stride);
    as_heads(dv->set_output(true), kDv, shape_.kv_heads, shape_.qkv_stride);
  }

 private:
  template <typename Options>
  Options masked() const {
    Options options;
    options.set_attn_scale(1 / std::sqrt(static_cast<float>(shape_.head_dim)));
    options.set_causal_mask(true);
    // Like ours, the bound counts the query's own key.
    if (shape_.window > 0) options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));
    return options;
  }

  void as_heads(fe::graph::Tensor_attributes& tensor, Uid uid, Index heads, Index stride) const {
    tensor.set_uid(uid)
        .set_dim({shape_.sequences, heads, shape_.length, shape_.head_dim})
        .set_stride({shape_.length * stride, shape_.head_dim, stride, 1});
  }

  void as_log_sums(fe::graph::Tensor_attributes& tensor) const {
    tensor.set_uid(kLogSums)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({shape_.sequences, shape_.heads, shape_.length, 1})
        .set_stride({shape_.heads * shape_.length, shape_.length, 1, 1});
  }

  GraphTensor input(Uid uid, Index heads, Index stride) {
    fe::graph::Tensor_attributes tensor;
    as_heads(tensor, uid, heads, stride);
    return graph_.tensor(tensor);
  }

  fe::graph::Graph& graph_;
  const GraphShape& shape_;
};

}  // namespace anygrid::cuda
