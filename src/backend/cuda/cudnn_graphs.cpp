#include "cudnn_graphs.hpp"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <cstdlib>
#include <exception>
#include <map>
#include <unordered_map>

#include "anygrid/core/error.hpp"
#include "library.hpp"

/// Where the front end looks up cuDNN's functions.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace anygrid::cuda {
namespace {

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

struct Cudnn {
  Library library;
  ANYGRID_IMPORT(cudnnCreate);
  ANYGRID_IMPORT(cudnnDestroy);
  ANYGRID_IMPORT(cudnnGetErrorString);
  ANYGRID_IMPORT(cudnnGetVersion);
  ANYGRID_IMPORT(cudnnSetStream);
};

class FrontEndGraphs final : public CudnnGraphs {
 public:
  FrontEndGraphs(Queue& queue, const Library& library) : queue_(queue), cudnn_{library} {
    ok(cudnn_.cudnnCreate(&handle_), "cudnnCreate");
    ok(cudnn_.cudnnSetStream(handle_, queue.stream()), "cudnnSetStream");
  }
  FrontEndGraphs(const FrontEndGraphs&) = delete;
  FrontEndGraphs& operator=(const FrontEndGraphs&) = delete;

  // Unloading a graph's kernels waits for the GPU; see runtime.hpp.
  ~FrontEndGraphs() override {
    if (std::uncaught_exceptions() > 0) {
      for (auto& [shape, built] : graphs_) std::ignore = built.graph.release();
      return;
    }
    graphs_.clear();
    cudnn_.cudnnDestroy(handle_);
  }

  Index version() const override { return static_cast<Index>(cudnn_.cudnnGetVersion()); }

  const std::string& build(const GraphShape& shape) override {
    const auto [entry, is_new] = graphs_.try_emplace(shape);
    Built& built = entry->second;
    if (!is_new) return built.refusal;
    try {
      built.graph = std::make_unique<fe::graph::Graph>();
      GraphWriter(*built.graph, shape).write();
      auto status = built.graph->build(handle_, {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
      if (status.is_good()) status = built.graph->get_workspace_size(built.workspace_bytes);
      if (status.is_bad()) built.refusal = "\"" + status.get_message() + "\"";
    } catch (const std::exception& error) {
      built.refusal = fmt::format("\"{}\"", error.what());
    }
    return built.refusal;
  }

  void run(const GraphShape& shape, const GraphTensors& tensors) override {
    ensure(build(shape).empty(), "only graphs that cuDNN accepted are run");
    const Built& built = graphs_.at(shape);
    std::unordered_map<std::int64_t, void*> addresses = {{kQ, tensors.inputs.q.data},
                                                         {kK, tensors.inputs.k.data},
                                                         {kV, tensors.inputs.v.data},
                                                         {kOut, tensors.out.data},
                                                         {kLogSums, tensors.log_sums.data}};
    if (shape.is_backward) {
      addresses.insert({{kDq, tensors.gradients.q.data},
                        {kDk, tensors.gradients.k.data},
                        {kDv, tensors.gradients.v.data},
                        {kDout, tensors.dout.data}});
    }
    Scratch scratch(queue_);
    const Tensor workspace = scratch.take(DType::byte, 1, built.workspace_bytes);
    auto status = built.graph->execute(handle_, addresses, workspace.data);
    if (status.is_good()) return;
    throw RunError("cuDNN's attention failed: {}. Set ANYGRID_ATTENTION=blocked to do without it.",
                   status.get_message());
  }

 private:
  struct Built {
    std::unique_ptr<fe::graph::Graph> graph;
    std::int64_t workspace_bytes = 0;
    std::string refusal;
  };

  void ok(cudnnStatus_t status, const char* call) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    throw RunError("{} failed: {}", call, cudnn_.cudnnGetErrorString(status));
  }

  Queue& queue_;
  Cudnn cudnn_;
  cudnnHandle_t handle_ = nullptr;
  std::map<GraphShape, Built> graphs_;
};

}  // namespace

CudnnSearch find_cudnn(Queue& queue) {
  // The front end calls the shared runtime, and unless told which takes the oldest that it finds.
  const Library runtime("cudart", CUDART_VERSION / 1000, "cudaMemcpyAsync");
  const Library library("cudnn", CUDNN_MAJOR, "cudnnCreate");
  if (!library.is_loaded()) return {nullptr, library.problem()};
  if (!runtime.is_loaded()) return {nullptr, runtime.problem()};
  setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", runtime.file().c_str(), 0);
  fe::cudnn_dlhandle = library.handle();
  try {
    return {std::make_unique<FrontEndGraphs>(queue, library), ""};
  } catch (const RunError& error) {
    return {nullptr, error.what()};
  }
}

}  // namespace anygrid::cuda
