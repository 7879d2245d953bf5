// cuDNN can choose and compile kernels for a GPU that is only described to it. So the real library
// can say whether it takes our graphs, and how much memory they need, though it cannot run them.

#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include "backend/cuda/fused_attention.hpp"
#include "backend/cuda/graph_writer.hpp"
#include "backend/cuda/library.hpp"
#include "backend/cuda_sizes.hpp"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace anygrid::cuda {
namespace {

struct GpuModel {
  const char* name;
  int capability;
  int multiprocessors;
  int shared_kib;
  int cache_mib;
};

constexpr std::array kGpus = {GpuModel{"A100", 80, 108, 163, 40},
                              GpuModel{"H100", 90, 132, 227, 50}};

std::shared_ptr<fe::DeviceProperties> properties_of(const GpuModel& gpu) {
  const std::string text = nlohmann::json{{"deviceName", gpu.name},
                                          {"deviceVer", 10 * gpu.capability},
                                          {"driverVer", CUDART_VERSION},
                                          {"multiProcessorCount", gpu.multiprocessors},
                                          {"maxSharedMemoryPerBlockOptin", gpu.shared_kib << 10U},
                                          {"l2CacheSize", gpu.cache_mib << 20U},
                                          {"totalGlobalMem", Index{80} << 30U},
                                          {"maxGridSize", {2147483647, 65535, 65535}},
                                          {"maxBlockSize", {1024, 1024, 64}},
                                          {"maxSharedMemoryPerBlock", 49152},
                                          {"reservedSharedMemoryPerBlock", 1024},
                                          {"regsPerBlock", 65536},
                                          {"maxRegistersPerSM", 65536},
                                          {"maxCtasPerSM", 32},
                                          {"maxThreadsPerBlock", 1024},
                                          {"maxThreadsPerSM", 2048},
                                          {"warpSize", 32},
                                          {"smClockRateKHz", 1500000},
                                          {"memClockRateKHz", 2000000},
                                          {"supportCoopLaunch", 1},
                                          {"isTccDriver", 0},
                                          {"pciDeviceId", 0},
                                          {"cudaDeviceId", 0}}
                               .dump();
  auto properties = std::make_shared<fe::DeviceProperties>();
  BOOST_TEST_REQUIRE(properties->deserialize({text.begin(), text.end()}).is_good());
  return properties;
}

/// Compiles each graph, and notes the most memory that one asks for.
class CompiledGraphs final : public CudnnGraphs {
 public:
  explicit CompiledGraphs(const GpuModel& gpu) : gpu_(gpu) {}

  Index version() const override { return 0; }
  void run(const GraphShape& /*shape*/, const GraphTensors& /*tensors*/) override {}

  const std::string& build(const GraphShape& shape) override {
    const auto [entry, is_new] = refusals_.try_emplace(shape);
    if (!is_new) return entry->second;
    fe::graph::Graph graph;
    graph.set_device_properties(properties_of(gpu_)).set_sm_version(gpu_.capability);
    GraphWriter(graph, shape).write();
    std::int64_t bytes = 0;
    auto status = graph.build({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    if (status.is_good()) status = graph.get_workspace_size(bytes);
    if (status.is_bad()) entry->second = "refused: " + status.get_message();
    most_bytes_ = std::max<Index>(most_bytes_, bytes);
    return entry->second;
  }

  Index most_bytes() const { return most_bytes_; }

 private:
  GpuModel gpu_;
  std::map<GraphShape, std::string> refusals_;
  Index most_bytes_ = 0;
};

void expect_plans(Index sequences, Index length, Index heads, Index kv_heads, Index head_dim,
                  Index window = 0) {
  const Library cudnn("cudnn", CUDNN_MAJOR, "cudnnCreate");
  BOOST_TEST_REQUIRE(cudnn.problem() == "");
  load_runtime_compiler(CUDART_VERSION / 1000);
  fe::cudnn_dlhandle = cudnn.handle();

  const Index tokens = sequences * length;
  const auto matrix = [&](Index count) {
    return Tensor{nullptr, DType::bf16, tokens, count * head_dim, count * head_dim};
  };
  const Attention attention{
      matrix(heads + 2 * kv_heads), matrix(heads), {}, heads, kv_heads, head_dim, length, window};
  const StepShape shape{DType::bf16, tokens, length, 0, heads, kv_heads, head_dim};
  BOOST_TEST(suits_fused_attention(attention));
  for (const GpuModel& gpu : kGpus) {
    BOOST_TEST_CONTEXT(gpu.name) {
      CompiledGraphs graphs(gpu);
      BOOST_TEST(build_fused_attention(graphs, attention) == "");
      BOOST_TEST(graphs.most_bytes() <= scratch_bytes(shape));
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(real_cudnn)

BOOST_AUTO_TEST_CASE(the_check_at_start_up) {
  expect_plans(2, 128, 4, 2, 64, 8);
}

BOOST_AUTO_TEST_CASE(llama_1b) {
  expect_plans(4, 2048, 32, 8, 64);
}

BOOST_AUTO_TEST_CASE(llama_8b_in_pieces_of_kv_heads) {
  expect_plans(1, 8192, 32, 8, 128);
}

BOOST_AUTO_TEST_CASE(uneven_sizes_without_groups) {
  expect_plans(50, 1000, 9, 9, 72);
}

BOOST_AUTO_TEST_CASE(many_short_sequences) {
  expect_plans(1024, 40, 8, 2, 128);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::cuda
