// cuDNN can choose and compile kernels for a GPU that is only described to it. So the real library
// can say whether it takes our graphs, and how much memory they need, though it cannot run them.

#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include "anygrid/config/load.hpp"
#include "anygrid/train/run_plan.hpp"
#include "backend/cuda/attention_check.hpp"
#include "backend/cuda/graph_writer.hpp"
#include "backend/cuda/library.hpp"
#include "backend/cuda_sizes.hpp"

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

void load_cudnn() {
  const Library cudnn("cudnn", CUDNN_MAJOR, "cudnnCreate");
  BOOST_TEST_REQUIRE(cudnn.problem() == "");
  load_runtime_compiler(CUDART_VERSION / 1000);
  fe::cudnn_dlhandle = cudnn.handle();
}

/// The first of the shape's forms that cuDNN compiles, along with its check at start-up.
std::string form_on(const GpuModel& gpu, const StepShape& shape) {
  static std::map<std::string, CompiledGraphs> checks;
  CompiledGraphs& of_checks = checks.try_emplace(gpu.name, gpu).first->second;
  load_cudnn();
  std::string refusal;
  for (const auto& [form, obstacle] : fused_forms(shape)) {
    BOOST_TEST_REQUIRE(obstacle == "");
    CompiledGraphs graphs(gpu);
    refusal =
        build_graphs(of_checks, form, check_case(AttentionKind::of(form, shape)), Pieces::small);
    if (refusal.empty()) refusal = build_graphs(graphs, form, outline_of(shape), Pieces::large);
    if (!refusal.empty()) continue;
    BOOST_TEST_MESSAGE(gpu.name << ", " << name_of(form) << ": " << graphs.most_bytes() << " of "
                                << scratch_bytes(shape) << " bytes");
    const Index apart = form == AttentionForm::ragged ? outline_of(shape).qkv.bytes() : 0;
    BOOST_TEST(graphs.most_bytes() + apart <= scratch_bytes(shape));
    return name_of(form);
  }
  return refusal;
}

void expect_forms(const StepShape& shape, const char* on_a100, const char* on_h100) {
  BOOST_TEST(form_on(kGpus[0], shape) == on_a100);
  BOOST_TEST(form_on(kGpus[1], shape) == on_h100);
}

StepShape sizes(Index sequences, Index length, Index heads, Index kv_heads, Index head_dim) {
  return {DType::bf16, sequences * length, length, 0, heads, kv_heads, head_dim};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(real_cudnn)

BOOST_AUTO_TEST_CASE(the_cluster_examples) {
  for (const char* name : {"input/llama-1b.yaml", "input/llama-8b.yaml", "input/llama-70b.yaml"}) {
    BOOST_TEST_CONTEXT(name) {
      Findings findings;
      const Config config = parse_config(read_config_file(name), {}, {}, findings).config;
      findings.throw_problems();
      const RunPlan plan(config, {config.parallelism.tp, 1, config.parallelism.pp}, Device::cuda);
      StepShape shape = plan.model_setup({}).step_shape();
      expect_forms(shape, "document bias", "document bias");
      shape.deterministic = false;
      expect_forms(shape, "document bias", "ragged");
    }
  }
}

BOOST_AUTO_TEST_CASE(documents_under_a_window) {
  StepShape shape = sizes(1, kLongestBias, 4, 1, 128);
  shape.document_masking = true;
  shape.window = 4096;
  expect_forms(shape, "document bias", "document bias");
  shape.deterministic = false;
  BOOST_TEST(form_on(kGpus[1], shape) == "ragged");
}

BOOST_AUTO_TEST_CASE(without_documents) {
  StepShape in_pieces_of_kv_heads = sizes(1, 8192, 32, 8, 128);
  expect_forms(in_pieces_of_kv_heads, "causal", "causal");
  in_pieces_of_kv_heads.deterministic = false;
  expect_forms(in_pieces_of_kv_heads, "causal", "causal");
}

// The last part of 65,536 tokens at cp = 4, without and with a window.
BOOST_AUTO_TEST_CASE(a_part_against_earlier_keys) {
  StepShape shape = sizes(1, 8192, 8, 2, 128);
  shape.keys = 65536;
  expect_forms(shape, "causal", "causal");
  shape.document_masking = true;
  expect_forms(shape, "document bias", "document bias");
  shape.window = 4096;
  shape.keys = 8192 + 4096;
  shape.deterministic = false;
  BOOST_TEST(form_on(kGpus[1], shape) == "ragged");
  shape.document_masking = false;
  BOOST_TEST(form_on(kGpus[1], shape) == "causal");
}

BOOST_AUTO_TEST_CASE(uneven_sizes_without_groups) {
  expect_forms(sizes(50, 1000, 9, 9, 72), "causal", "causal");
}

BOOST_AUTO_TEST_CASE(many_short_sequences) {
  expect_forms(sizes(1024, 40, 8, 2, 128), "causal", "causal");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::cuda
