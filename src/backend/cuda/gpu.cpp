#include "gpu.hpp"

#include <array>
#include <cstdlib>
#include <string_view>

#include "anygrid/core/error.hpp"
#include "entry.hpp"
#include "runtime.hpp"

namespace anygrid::cuda {
namespace {

/// From NVIDIA's data sheets. The first name that is part of a GPU's counts.
struct Peak {
  std::string_view name;
  double bf16;  ///< Dense TFLOP/s.
  double f32;
  double bandwidth;  ///< GB/s; 0 where the name does not tell which memory the GPU has.
};

constexpr std::array kPeaks = {Peak{"H100 PCIe", 756, 51, 2000},
                               Peak{"H100 NVL", 835, 60, 3900},
                               Peak{"H200 NVL", 835, 60, 4800},
                               Peak{"H100 80GB HBM3", 989, 67, 3350},
                               Peak{"H100", 989, 67, 0},
                               Peak{"GH200", 989, 67, 0},
                               Peak{"H200", 989, 67, 4800},
                               Peak{"A100-SXM4-40GB", 312, 19.5, 1555},
                               Peak{"A100-PCIE-40GB", 312, 19.5, 1555},
                               Peak{"A100-SXM4-80GB", 312, 19.5, 2039},
                               Peak{"A100 80GB PCIe", 312, 19.5, 1935},
                               Peak{"A100-", 312, 19.5, 0},
                               Peak{"A100 ", 312, 19.5, 0}};

/// Null for a GPU that is not listed, and for a part of one.
const Peak* peak_of(const std::string& name) {
  if (name.find("MIG") != std::string::npos) return nullptr;
  for (const Peak& peak : kPeaks) {
    if (name.find(peak.name) != std::string::npos) return &peak;
  }
  return nullptr;
}

/// Streams that share one of the driver's hardware queues wait for one another, which could hold
/// a message behind the receive that needs it. A rank has a stream for each group and link, and
/// NCCL adds its own; the default is eight queues, and job scripts made for other trainers often
/// ask for one.
///
/// This runs before main, since the driver reads it once, and a CUDA-aware MPI starts the driver.
[[gnu::constructor]] void ask_for_hardware_queues() {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
}

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  return properties;
}

std::string uuid_of(const cudaDeviceProp& properties) {
  std::string text;
  for (const char byte : properties.uuid.bytes) {
    text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return text;
}

std::string why_no_gpu(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA does not start: {}", cudaGetErrorString(status));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return "the NVIDIA driver sees no GPU";
  return fmt::format("CUDA_VISIBLE_DEVICES='{}' leaves no GPU", visible);
}

}  // namespace

GpuSurvey survey() {
  GpuSurvey found;
  const cudaError_t status = cudaGetDeviceCount(&found.count);
  if (status != cudaSuccess || found.count == 0) return {.reason = why_no_gpu(status)};
  for (int gpu = 0; gpu < found.count; ++gpu) {
    const cudaDeviceProp properties = properties_of(gpu);
    const auto bytes = static_cast<Index>(properties.totalGlobalMem);
    found.uuids.push_back(uuid_of(properties));
    found.memory_bytes = gpu == 0 ? bytes : std::min(found.memory_bytes, bytes);
  }
  return found;
}

Gpu open_gpu(int number) {
  const cudaDeviceProp properties = properties_of(number);
  if (properties.major < 8) {
    throw InputError(
        "GPU {} ({}) has compute capability {}.{}, and 8.0 (Ampere) is needed: use newer GPUs or "
        "--device cpu.",
        number, properties.name, properties.major, properties.minor);
  }
  check(cudaSetDevice(number), "cudaSetDevice");
  return {properties.name, static_cast<Index>(properties.totalGlobalMem),
          properties.multiProcessorCount};
}

std::optional<double> Gpu::peak_flops(DType dtype) const {
  const Peak* peak = peak_of(name);
  if (peak == nullptr) return std::nullopt;
  return 1e12 * (dtype == DType::bf16 ? peak->bf16 : peak->f32);
}

std::optional<double> Gpu::peak_bandwidth() const {
  const Peak* peak = peak_of(name);
  if (peak == nullptr || peak->bandwidth == 0) return std::nullopt;
  return 1e9 * peak->bandwidth;
}

}  // namespace anygrid::cuda
