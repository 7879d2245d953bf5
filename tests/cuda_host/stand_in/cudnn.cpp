// cuDNN's handle, and the rules by which its front end builds and runs a graph.

#include <cudnn_frontend.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "sdpa.hpp"
#include "stand_in.hpp"

using namespace stand_in;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  synchronize_device();
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) {
  return "an error of the stand-in";
}

std::size_t cudnnGetVersion() {
  return has_fault("cudnn-old") ? 91700 : 91900;
}

/// Keeps the back end from loading the real NVRTC.
extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = 0;
  return 0;
}

namespace cudnn_frontend::graph {
namespace {

Tensor new_output() {
  return std::make_shared<Tensor_attributes>(Tensor_attributes{.is_virtual = true});
}

/// The bias, the lengths and the offsets.
std::vector<Tensor> side_tensors(const std::vector<Tensor>& tensors, const Masking& masking) {
  std::vector<Tensor> side = {masking.bias, masking.query_lengths, masking.key_lengths};
  for (const Tensor& tensor : tensors) side.push_back(tensor->offsets);
  std::erase(side, nullptr);
  return side;
}

void require_ragged_rules(const std::vector<Tensor>& tensors, const Masking& masking) {
  const Index batch = tensors[kQ]->dim[0];
  const auto is_list = [](const Tensor& tensor, DataType_t type, Index count) {
    return tensor && tensor->type == type && tensor->dim == std::vector<Index>{count, 1, 1, 1};
  };
  require(is_list(masking.query_lengths, DataType_t::INT32, batch) &&
              is_list(masking.key_lengths, DataType_t::INT32, batch),
          "a padding mask has a length for each entry");
  for (const Tensor& tensor : tensors) {
    require(is_list(tensor->offsets, DataType_t::INT64, batch + 1),
            "every tensor of a ragged graph has batch + 1 offsets");
  }
  require(tensors[kStats]->stride[1] == 1 && tensors[kStats]->stride[2] == tensors[kStats]->dim[1],
          "ragged statistics lie token by token");
}

void require_dense_rules(const std::vector<Tensor>& tensors, const Masking& masking) {
  const Tensor_attributes& stats = *tensors[kStats];
  require(stats.stride[2] == 1 && stats.stride[1] == stats.dim[2] &&
              stats.stride[0] == stats.dim[1] * stats.dim[2],
          "the statistics are packed");
  require(!tensors[kQ]->offsets, "ragged offsets need a padding mask");
  const Index keys = tensors[kK]->dim[2];
  require(
      !masking.bias || masking.bias->dim == std::vector<Index>{stats.dim[0], 1, stats.dim[2], keys},
      "a bias has a value for each query and key");
  require(!masking.is_bottom_right || (!masking.bias && stats.dim[2] <= keys),
          "a diagonal at the bottom right has no bias, and no more queries than keys");
}

void require_memory(const Tensor& tensor, const void* address) {
  const Index element = tensor->type == DataType_t::INT64     ? 8
                        : tensor->type == DataType_t::NOT_SET ? 2
                                                              : 4;
  Index last = 0;
  for (int axis = 0; axis < 4; ++axis) {
    last += (tensor->dim[axis] - 1) * tensor->stride[axis];
    require(axis == 3 || element > 2 || tensor->stride[axis] % 8 == 0, "strides are aligned");
  }
  // How far a ragged tensor reaches shows only when the graph runs.
  require_device(address, tensor->offsets ? element : (last + 1) * element, 16);
}

}  // namespace

Tensor Graph::tensor(const Tensor_attributes& attributes) {
  return std::make_shared<Tensor_attributes>(attributes);
}

std::array<Tensor, 2> Graph::sdpa(Tensor q, Tensor k, Tensor v, const SDPA_attributes& options) {
  require(options.has_stats, "attention leaves statistics for its backward pass");
  options_ = {static_cast<const Masking&>(options)};
  tensors_ = {std::move(q), std::move(k), std::move(v), new_output(), new_output()};
  return {tensors_[kOut], tensors_[kStats]};
}

std::array<Tensor, 3> Graph::sdpa_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor dout,
                                           Tensor stats, const SDPA_backward_attributes& options) {
  require(!options.is_deterministic || !options.has_padding,
          "a ragged backward pass is not asked to be deterministic, which takes too much memory");
  options_ = options;
  tensors_ = {std::move(q),    std::move(k), std::move(v), std::move(out), std::move(stats),
              std::move(dout), new_output(), new_output(), new_output()};
  return {tensors_[kDq], tensors_[kDk], tensors_[kDv]};
}

error_t Graph::build(cudnnHandle_t /*handle*/, const std::vector<HeurMode_t>& /*modes*/) {
  require(io_type_ == DataType_t::BFLOAT16 && inner_type_ == DataType_t::FLOAT &&
              compute_type_ == DataType_t::FLOAT && tensors_[kStats]->type == DataType_t::FLOAT,
          "a graph has the types of bf16 attention");
  std::set<std::int64_t> uids;
  for (const std::vector<Tensor>& tensors : {tensors_, side_tensors(tensors_, options_)}) {
    for (const Tensor& tensor : tensors) {
      require(!tensor->is_virtual && uids.insert(tensor->uid).second,
              "each tensor has its own uid");
      require(tensor->dim.size() == 4 && tensor->stride.size() == 4 && tensor->stride[3] == 1,
              "a tensor has four dimensions, the last one dense");
    }
  }
  (options_.has_padding ? require_ragged_rules : require_dense_rules)(tensors_, options_);
  const Index width = tensors_[kQ]->dim[3];
  if (width % 8 != 0 || width > 256 || has_fault("cudnn-refuses") ||
      (options_.has_padding && has_fault("cudnn-refuses-ragged")))
    return {"no engine\npages of reasons"};
  if (has_fault("cudnn-wrong")) options_.scale *= 1.1F;
  synchronize_device();  // It loads the kernels that it has compiled.
  return {};
}

error_t Graph::get_workspace_size(std::int64_t& bytes) const {
  const auto& dim = tensors_[kQ]->dim;
  if (tensors_.size() <= kDout) {
    bytes = 0;
  } else if (options_.has_padding) {
    bytes = dim[1] * (options_.total_queries * (4 * dim[3] + 4) + options_.total_keys * 8 * dim[3]);
  } else {
    const Index keys = tensors_[kK]->dim[2];
    const Index of_dq = options_.is_deterministic ? 2 * keys : 4 * dim[3];
    bytes = dim[0] * dim[1] * (dim[2] * (of_dq + 4) + keys * 4 * dim[3]);
  }
  return {};
}

error_t Graph::execute(cudnnHandle_t handle, std::unordered_map<std::int64_t, void*>& addresses,
                       void* workspace) const {
  if (has_fault("cudnn-crashes")) ruin_context();
  if (has_fault("cudnn-fails") || has_fault("cudnn-crashes")) return {"the launch failed"};
  for (const std::vector<Tensor>& tensors : {tensors_, side_tensors(tensors_, options_)}) {
    for (const Tensor& tensor : tensors) require_memory(tensor, addresses.at(tensor->uid));
  }
  std::int64_t bytes = 0;
  get_workspace_size(bytes);
  if (bytes > 0) require_device(workspace, bytes, 16);
  load_kernel(reinterpret_cast<std::uintptr_t>(this));
  if (!std::exchange(has_run_, true)) ++loaded_graphs();
  SdpaCall call{tensors_, options_, addresses};
  if (has_fault("cudnn-misplaces-pieces") && bytes > 0) {
    // The statistics of the first piece serve for all.
    static void* const first = addresses.at(tensors_[kStats]->uid);
    call.addresses[tensors_[kStats]->uid] = first;
  }
  enqueue(handle->stream, [call, workspace, bytes]() mutable {
    if (bytes > 0) {
      // Ordinary leftovers do no harm, but NaN does.
      if (has_fault("cudnn-reads-workspace"))
        call.options.scale += 0 * *static_cast<float*>(workspace);
      std::memset(workspace, has_fault("cudnn-reads-workspace") ? 0 : 0xff, bytes);
    }
    run_sdpa(call);
  });
  return {};
}

}  // namespace cudnn_frontend::graph
