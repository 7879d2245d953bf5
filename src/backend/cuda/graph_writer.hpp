#pragma once

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <unordered_map>
#include <vector>

#include "cudnn_graphs.hpp"

namespace anygrid::cuda {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// A ragged tensor's offsets have its own uid plus kOffsets.
enum Uid : std::int64_t {
  kQ = 1,
  kK,
  kV,
  kOut,
  kLogSums,
  kDq,
  kDk,
  kDv,
  kDout,
  kBias,
  kQueryLengths,
  kKeyLengths,
  kOffsets = 100
};

/// The address of each tensor that GraphWriter has described.
inline std::unordered_map<std::int64_t, void*> addresses_of(const GraphShape& shape,
                                                            const GraphTensors& tensors) {
  const DocumentTable& documents = tensors.documents;
  const bool is_ragged = shape.form == AttentionForm::ragged;
  std::unordered_map<std::int64_t, void*> addresses;
  const auto bind = [&](Uid uid, Tensor tensor, Tensor offsets) {
    addresses[uid] = tensor.data;
    if (is_ragged) addresses[kOffsets + uid] = offsets.data;
  };
  bind(kQ, tensors.inputs.q, documents.q_offsets);
  bind(kK, tensors.inputs.k, documents.kv_offsets);
  bind(kV, tensors.inputs.v, documents.kv_offsets);
  bind(kOut, tensors.out, documents.out_offsets);
  bind(kLogSums, tensors.log_sums, documents.log_sum_offsets);
  if (shape.pass == GraphPass::backward) {
    bind(kDq, tensors.gradients.q, documents.out_offsets);
    bind(kDk, tensors.gradients.k, documents.dkv_offsets);
    bind(kDv, tensors.gradients.v, documents.dkv_offsets);
    bind(kDout, tensors.dout, documents.out_offsets);
  }
  if (shape.form == AttentionForm::bias) addresses[kBias] = tensors.bias.data;
  if (is_ragged) {
    addresses[kQueryLengths] = documents.lengths.data;
    addresses[kKeyLengths] = documents.key_lengths.data;
  }
  return addresses;
}

/// Describes one graph. Dimensions are [batch, heads, length, head_dim], and the strides read them
/// straight out of our token-major matrices.
class GraphWriter {
 public:
  GraphWriter(fe::graph::Graph& graph, const GraphShape& shape) : graph_(graph), shape_(shape) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void write() {
    const GraphTensor q = input(kQ, shape_.heads, shape_.qkv_stride);
    const GraphTensor k = input(kK, shape_.kv_heads, shape_.kv_stride);
    const GraphTensor v = input(kV, shape_.kv_heads, shape_.kv_stride);
    if (shape_.pass == GraphPass::forward) {
      forward(q, k, v);
    } else {
      backward(q, k, v);
    }
  }

 private:
  bool is_ragged() const { return shape_.form == AttentionForm::ragged; }

  void forward(const GraphTensor& q, const GraphTensor& k, const GraphTensor& v) {
    auto options = masked<fe::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto [out, log_sums] = graph_.sdpa(q, k, v, options);
    as_heads(out->set_output(true), kOut, shape_.heads, shape_.out_stride);
    as_log_sums(log_sums->set_output(true));
  }

  void backward(const GraphTensor& q, const GraphTensor& k, const GraphTensor& v) {
    const GraphTensor out = input(kOut, shape_.heads, shape_.out_stride);
    const GraphTensor dout = input(kDout, shape_.heads, shape_.out_stride);
    fe::graph::Tensor_attributes log_sums;
    as_log_sums(log_sums);
    auto options = masked<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(shape_.deterministic);
    if (is_ragged()) {
      // These size the work space, which the kernels fill in whole tiles.
      options.set_max_total_seq_len_q(round_up(shape_.tokens, 128));
      options.set_max_total_seq_len_kv(round_up(std::max(shape_.tokens, shape_.keys), 128));
    }
    const auto [dq, dk, dv] =
        graph_.sdpa_backward(q, k, v, out, dout, graph_.tensor(log_sums), options);
    as_heads(dq->set_output(true), kDq, shape_.heads, shape_.dq_stride());
    as_heads(dk->set_output(true), kDk, shape_.kv_heads, shape_.dkv_stride());
    as_heads(dv->set_output(true), kDv, shape_.kv_heads, shape_.dkv_stride());
  }

  template <typename Options>
  Options masked() {
    Options options;
    options.set_attn_scale(1 / std::sqrt(static_cast<float>(shape_.head_dim)));
    // cuDNN takes no bias together with a diagonal that ends at the last key, so that bias is
    // causal itself.
    if (shape_.keys == 0) {
      options.set_causal_mask(true);
    } else if (shape_.form != AttentionForm::bias) {
      options.set_causal_mask_bottom_right(true);
    }
    // Like ours, the bound counts the query's own key.
    if (shape_.window > 0) options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));
    if (shape_.form == AttentionForm::bias) options.set_bias(bias());
    if (is_ragged()) {
      options.set_padding_mask(true);
      options.set_seq_len_q(numbers(kQueryLengths, shape_.batch, fe::DataType_t::INT32));
      options.set_seq_len_kv(numbers(kKeyLengths, shape_.batch, fe::DataType_t::INT32));
    }
    return options;
  }

  /// All heads share it.
  GraphTensor bias() {
    const Index keys = shape_.key_length();
    const Index scores = shape_.length * keys;
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(kBias)
                             .set_dim({shape_.batch, 1, shape_.length, keys})
                             .set_stride({scores, scores, keys, 1}));
  }

  GraphTensor numbers(std::int64_t uid, Index count, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(uid)
                             .set_data_type(type)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1}));
  }

  Index length_of(Uid uid) const {
    const bool is_of_keys = uid == kK || uid == kV || uid == kDk || uid == kDv;
    return is_of_keys ? shape_.key_length() : shape_.length;
  }

  void lay_out(fe::graph::Tensor_attributes& tensor, Uid uid, Index heads, Index width,
               const std::vector<std::int64_t>& strides) {
    tensor.set_uid(uid).set_dim({shape_.batch, heads, length_of(uid), width}).set_stride(strides);
    if (is_ragged())
      tensor.set_ragged_offset(numbers(kOffsets + uid, shape_.batch + 1, fe::DataType_t::INT64));
  }

  void as_heads(fe::graph::Tensor_attributes& tensor, Uid uid, Index heads, Index stride) {
    lay_out(tensor, uid, heads, shape_.head_dim,
            {length_of(uid) * stride, shape_.head_dim, stride, 1});
  }

  void as_log_sums(fe::graph::Tensor_attributes& tensor) {
    const Index of_head = is_ragged() ? 1 : shape_.length;
    const Index of_token = is_ragged() ? shape_.heads : 1;
    lay_out(tensor.set_data_type(fe::DataType_t::FLOAT), kLogSums, shape_.heads, 1,
            {shape_.heads * shape_.length, of_head, of_token, 1});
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
