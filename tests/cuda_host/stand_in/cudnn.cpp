// Attention as cuDNN defines it, on tensors of [batch, heads, length, width] with any strides.

#include <cudnn_frontend.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "anygrid/core/bfloat16.hpp"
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
  return 91900;
}

/// Keeps the back end from loading the real NVRTC.
extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = 0;
  return 0;
}

namespace cudnn_frontend::graph {
namespace {

enum Role { kQ, kK, kV, kOut, kStats, kDout, kDq, kDk, kDv };

/// One head of one sequence: [length, width], row by row.
using Head = std::vector<float>;

struct Bound {
  Tensor_attributes shape;
  void* data;

  Index offset(Index batch, Index head, Index element) const {
    return batch * shape.stride[0] + head * shape.stride[1] +
           element / shape.dim[3] * shape.stride[2] + element % shape.dim[3];
  }

  Head read(Index batch, Index head) const {
    Head values(shape.dim[2] * shape.dim[3]);
    for (Index i = 0; i < std::ssize(values); ++i) {
      const Index at = offset(batch, head, i);
      values[i] = shape.type == DataType_t::FLOAT
                      ? static_cast<float*>(data)[at]
                      : anygrid::from_bfloat16(static_cast<std::uint16_t*>(data)[at]);
    }
    return values;
  }

  void write(Index batch, Index head, const Head& values) const {
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (shape.type == DataType_t::FLOAT) {
        static_cast<float*>(data)[offset(batch, head, i)] = values[i];
      } else {
        static_cast<std::uint16_t*>(data)[offset(batch, head, i)] = anygrid::to_bfloat16(values[i]);
      }
    }
  }
};

class Sdpa {
 public:
  Sdpa(std::vector<Bound> tensors, const Masking& masking)
      : tensors_(std::move(tensors)),
        masking_(masking),
        length_(tensors_[kQ].shape.dim[2]),
        width_(tensors_[kQ].shape.dim[3]),
        group_(tensors_[kQ].shape.dim[1] / tensors_[kK].shape.dim[1]) {}

  void run() const {
    for (Index batch = 0; batch < tensors_[kQ].shape.dim[0]; ++batch) {
      for (Index kv_head = 0; kv_head < tensors_[kK].shape.dim[1]; ++kv_head) {
        if (tensors_.size() > kDout) {
          backward(batch, kv_head);
        } else {
          forward(batch, kv_head);
        }
      }
    }
  }

 private:
  /// The left bound masks a key unless key + bound > query.
  Index first_key(Index query) const {
    return masking_.left_bound > 0 ? std::max<Index>(0, query - masking_.left_bound + 1) : 0;
  }

  Index end_key(Index query) const { return masking_.is_causal ? query + 1 : length_; }

  float dot(const Head& a, Index a_row, const Head& b, Index b_row) const {
    float sum = 0;
    for (Index i = 0; i < width_; ++i) sum += a[a_row * width_ + i] * b[b_row * width_ + i];
    return sum;
  }

  void add_row(Head& to, Index to_row, float factor, const Head& from, Index from_row) const {
    for (Index i = 0; i < width_; ++i)
      to[to_row * width_ + i] += factor * from[from_row * width_ + i];
  }

  void forward(Index batch, Index kv_head) const {
    const Head k = tensors_[kK].read(batch, kv_head);
    const Head v = tensors_[kV].read(batch, kv_head);
    for (Index head = kv_head * group_; head < (kv_head + 1) * group_; ++head) {
      const Head q = tensors_[kQ].read(batch, head);
      Head out(q.size());
      Head stats(length_);
      std::vector<double> weights(length_);
      for (Index query = 0; query < length_; ++query) {
        double sum = 0;
        for (Index key = first_key(query); key < end_key(query); ++key) {
          weights[key] = std::exp(double{masking_.scale * dot(q, query, k, key)});
          sum += weights[key];
        }
        for (Index key = first_key(query); key < end_key(query); ++key) {
          add_row(out, query, static_cast<float>(weights[key] / sum), v, key);
        }
        stats[query] = static_cast<float>(std::log(sum));
      }
      tensors_[kOut].write(batch, head, out);
      tensors_[kStats].write(batch, head, stats);
    }
  }

  void backward(Index batch, Index kv_head) const {
    const Head k = tensors_[kK].read(batch, kv_head);
    const Head v = tensors_[kV].read(batch, kv_head);
    Head dk(k.size());
    Head dv(v.size());
    for (Index head = kv_head * group_; head < (kv_head + 1) * group_; ++head) {
      const Head q = tensors_[kQ].read(batch, head);
      const Head out = tensors_[kOut].read(batch, head);
      const Head dout = tensors_[kDout].read(batch, head);
      const Head stats = tensors_[kStats].read(batch, head);
      Head dq(q.size());
      for (Index query = 0; query < length_; ++query) {
        const float mean = dot(dout, query, out, query);
        for (Index key = first_key(query); key < end_key(query); ++key) {
          const float weight = std::exp(masking_.scale * dot(q, query, k, key) - stats[query]);
          const float dscore = weight * (dot(dout, query, v, key) - mean) * masking_.scale;
          add_row(dv, key, weight, dout, query);
          add_row(dk, key, dscore, q, query);
          add_row(dq, query, dscore, k, key);
        }
      }
      tensors_[kDq].write(batch, head, dq);
    }
    tensors_[kDk].write(batch, kv_head, dk);
    tensors_[kDv].write(batch, kv_head, dv);
  }

  std::vector<Bound> tensors_;
  Masking masking_;
  Index length_;
  Index width_;
  Index group_;
};

Graph::Tensor new_output() {
  return std::make_shared<Tensor_attributes>(Tensor_attributes{.is_virtual = true});
}

}  // namespace

Graph::Tensor Graph::tensor(const Tensor_attributes& attributes) {
  return std::make_shared<Tensor_attributes>(attributes);
}

std::array<Graph::Tensor, 2> Graph::sdpa(Tensor q, Tensor k, Tensor v,
                                         const SDPA_attributes& options) {
  require(options.has_stats, "attention leaves statistics for its backward pass");
  masking_ = static_cast<const Masking&>(options);
  tensors_ = {std::move(q), std::move(k), std::move(v), new_output(), new_output()};
  return {tensors_[kOut], tensors_[kStats]};
}

std::array<Graph::Tensor, 3> Graph::sdpa_backward(Tensor q, Tensor k, Tensor v, Tensor out,
                                                  Tensor dout, Tensor stats,
                                                  const SDPA_backward_attributes& options) {
  require(options.is_deterministic, "attention's backward pass is deterministic");
  masking_ = static_cast<const Masking&>(options);
  tensors_ = {std::move(q),    std::move(k), std::move(v), std::move(out), std::move(stats),
              std::move(dout), new_output(), new_output(), new_output()};
  return {tensors_[kDq], tensors_[kDk], tensors_[kDv]};
}

error_t Graph::build(cudnnHandle_t /*handle*/, const std::vector<HeurMode_t>& /*modes*/) {
  require(io_type_ == DataType_t::BFLOAT16 && inner_type_ == DataType_t::FLOAT &&
              compute_type_ == DataType_t::FLOAT && tensors_[kStats]->type == DataType_t::FLOAT,
          "a graph has the types of bf16 attention");
  std::set<std::int64_t> uids;
  for (const Tensor& tensor : tensors_) {
    require(!tensor->is_virtual && uids.insert(tensor->uid).second, "each tensor has its own uid");
    require(tensor->dim.size() == 4 && tensor->stride.size() == 4 && tensor->stride[3] == 1,
            "a tensor has four dimensions, the last one dense");
  }
  const Tensor_attributes& stats = *tensors_[kStats];
  require(stats.stride[2] == 1 && stats.stride[1] == stats.dim[2] &&
              stats.stride[0] == stats.dim[1] * stats.dim[2],
          "the statistics are packed");
  const Index width = tensors_[kQ]->dim[3];
  if (width % 8 != 0 || width > 256 || has_fault("cudnn-refuses"))
    return {"no engine\npages of reasons"};
  if (has_fault("cudnn-wrong")) masking_.scale *= 1.1F;
  synchronize_device();  // It loads the kernels that it has compiled.
  return {};
}

error_t Graph::get_workspace_size(std::int64_t& bytes) const {
  const auto& dim = tensors_[kQ]->dim;
  bytes = tensors_.size() > kDout ? dim[0] * dim[1] * dim[2] * (2 * dim[2] + 4 * dim[3] + 4) : 0;
  return {};
}

error_t Graph::execute(cudnnHandle_t handle, std::unordered_map<std::int64_t, void*>& addresses,
                       void* workspace) const {
  std::vector<Bound> bound;
  for (const Tensor& tensor : tensors_) {
    const Index element = tensor->type == DataType_t::FLOAT ? 4 : 2;
    Index last = 0;
    for (int axis = 0; axis < 4; ++axis) {
      last += (tensor->dim[axis] - 1) * tensor->stride[axis];
      require(axis == 3 || element == 4 || tensor->stride[axis] % 8 == 0, "strides are aligned");
    }
    bound.push_back({*tensor, addresses.at(tensor->uid)});
    require_device(bound.back().data, (last + 1) * element, 16);
  }
  std::int64_t bytes = 0;
  get_workspace_size(bytes);
  if (bytes > 0) require_device(workspace, bytes, 16);
  load_kernel(reinterpret_cast<std::uintptr_t>(this));
  enqueue(handle->stream, [sdpa = Sdpa(std::move(bound), masking_), workspace, bytes] {
    if (bytes > 0) std::memset(workspace, 0xff, bytes);
    sdpa.run();
  });
  return {};
}

}  // namespace cudnn_frontend::graph
