#pragma once

// The part of cuDNN and its front end that anygrid uses, for tests on the host: a graph holds one
// attention, forward or backward, which may have a bias or ragged tensors.

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda_runtime_api.h"

#define CUDNN_MAJOR 9

enum cudnnStatus_t { CUDNN_STATUS_SUCCESS = 0 };
using cudnnHandle_t = struct cudnnContext*;

extern "C" {
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle);
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle);
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream);
const char* cudnnGetErrorString(cudnnStatus_t status);
std::size_t cudnnGetVersion();
}

namespace cudnn_frontend {

extern void* cudnn_dlhandle;

enum class DataType_t { NOT_SET, FLOAT, BFLOAT16, INT32, INT64 };
enum class HeurMode_t { A, FALLBACK };

struct error_t {
  bool is_good() const { return message.empty(); }
  bool is_bad() const { return !is_good(); }
  std::string get_message() const { return message; }

  std::string message;
};

/// The front end's setters return their object.
template <typename Object, typename T>
Object& with(Object* object, T& field, const T& value) {
  field = value;
  return *object;
}

namespace graph {

struct Tensor_attributes;
using Tensor = std::shared_ptr<Tensor_attributes>;

struct Tensor_attributes {
  using Sizes = std::vector<std::int64_t>;
  Tensor_attributes& set_uid(std::int64_t value) { return with(this, uid, value); }
  Tensor_attributes& set_dim(const Sizes& value) { return with(this, dim, value); }
  Tensor_attributes& set_stride(const Sizes& value) { return with(this, stride, value); }
  Tensor_attributes& set_data_type(DataType_t value) { return with(this, type, value); }
  Tensor_attributes& set_output(bool value) { return with(this, is_virtual, !value); }
  Tensor_attributes& set_ragged_offset(const Tensor& value) { return with(this, offsets, value); }

  std::int64_t uid = 0;
  Sizes dim;
  Sizes stride;
  DataType_t type = DataType_t::NOT_SET;
  bool is_virtual = false;
  Tensor offsets;
};

struct Masking {
  Masking& set_attn_scale(float value) { return with(this, scale, value); }
  Masking& set_causal_mask(bool value) { return with(this, is_causal, value); }
  Masking& set_causal_mask_bottom_right(bool value) { return with(this, is_bottom_right, value); }
  Masking& set_diagonal_band_left_bound(int value) { return with(this, left_bound, value); }
  Masking& set_bias(const Tensor& value) { return with(this, bias, value); }
  Masking& set_padding_mask(bool value) { return with(this, has_padding, value); }
  Masking& set_seq_len_q(const Tensor& value) { return with(this, query_lengths, value); }
  Masking& set_seq_len_kv(const Tensor& value) { return with(this, key_lengths, value); }

  float scale = 1;
  bool is_causal = false;        ///< The diagonal begins at the first key.
  bool is_bottom_right = false;  ///< It ends at the last.
  int left_bound = 0;
  Tensor bias;
  bool has_padding = false;
  Tensor query_lengths;
  Tensor key_lengths;
};

struct SDPA_attributes : Masking {
  SDPA_attributes& set_generate_stats(bool value) { return with(this, has_stats, value); }
  bool has_stats = false;
};

struct SDPA_backward_attributes : Masking {
  SDPA_backward_attributes& set_deterministic_algorithm(bool value) {
    return with(this, is_deterministic, value);
  }
  SDPA_backward_attributes& set_max_total_seq_len_q(std::int64_t value) {
    return with(this, total_queries, value);
  }
  SDPA_backward_attributes& set_max_total_seq_len_kv(std::int64_t value) {
    return with(this, total_keys, value);
  }
  bool is_deterministic = false;
  std::int64_t total_queries = 0;
  std::int64_t total_keys = 0;
};

class Graph {
 public:
  Graph& set_io_data_type(DataType_t value) { return with(this, io_type_, value); }
  Graph& set_intermediate_data_type(DataType_t value) { return with(this, inner_type_, value); }
  Graph& set_compute_data_type(DataType_t value) { return with(this, compute_type_, value); }

  Tensor tensor(const Tensor_attributes& attributes);
  std::array<Tensor, 2> sdpa(Tensor q, Tensor k, Tensor v, const SDPA_attributes& options);
  std::array<Tensor, 3> sdpa_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor dout,
                                      Tensor stats, const SDPA_backward_attributes& options);

  error_t build(cudnnHandle_t handle, const std::vector<HeurMode_t>& modes);
  error_t get_workspace_size(std::int64_t& bytes) const;
  error_t execute(cudnnHandle_t handle, std::unordered_map<std::int64_t, void*>& addresses,
                  void* workspace) const;

 private:
  DataType_t io_type_ = DataType_t::NOT_SET;
  DataType_t inner_type_ = DataType_t::NOT_SET;
  DataType_t compute_type_ = DataType_t::NOT_SET;
  SDPA_backward_attributes options_;  ///< A forward graph has only their masking.
  mutable bool has_run_ = false;
  std::vector<Tensor> tensors_;  ///< q, k, v, out and stats; then dout, dq, dk and dv.
};

}  // namespace graph
}  // namespace cudnn_frontend
