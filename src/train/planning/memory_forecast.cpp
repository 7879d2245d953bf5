#include "anygrid/backend/devices.hpp"
#include "anygrid/checkpoint/saver.hpp"
#include "anygrid/train/forecast.hpp"
#include "anygrid/train/trainer.hpp"
#include "work_counts.hpp"

namespace anygrid {
namespace {

/// The program, MPI and their buffers; on a GPU, an allowance for the CUDA context and NCCL.
constexpr Index kProcessBytes = Index{32} << 20;
constexpr Index kGpuRuntimeBytes = Index{2} << 30;

constexpr std::string_view kCheckpointKind = "checkpoint";
constexpr std::string_view kRuntimeKind = "runtime";

/// Host memory that grows with the batch: a step's order of samples and their tokens, its losses,
/// and its lists of actions.
Index batch_bytes(const RunPlan& plan) {
  const Batch batch = plan.batch();
  const Index tokens = passes_of(plan) * plan.model_setup({}).tokens;
  const Index rows = plan.config().attends_within_documents() ? 3 : 2;
  const Index actions = 6 * batch.rounds() * plan.layout().virtual_stages();
  return 16 * batch.samples + 4 * rows * tokens +
         8 * batch.micro_batches() * pair_count(plan.config()) + actions * Index{sizeof(Action)};
}

MemoryForecast memory_for(Work work, const RunPlan& plan, GridPoint point, int threads) {
  const Arena arena = count_buffers(plan, point, work);
  MemoryForecast memory;
  for (const Use use : kUses) {
    const Index workspace =
        use == Use::scratch
            ? workspace_bytes(plan.device(), plan.model_setup(point).step_shape(), threads)
            : 0;
    memory.kinds.emplace_back(name_of(use), arena.bytes(use) + workspace);
  }
  const Index checkpoint = checkpoint_buffer_bytes(
      plan.layout(), point, work == Work::training && plan.config().checkpoints.async_save);
  const Index process = kProcessBytes + batch_bytes(plan);
  if (plan.device() == Device::cpu) {
    memory.kinds.emplace_back(kCheckpointKind, checkpoint);
    memory.kinds.emplace_back(kRuntimeKind, process);
  } else {
    memory.kinds.emplace_back(kRuntimeKind, kGpuRuntimeBytes);
    memory.host_bytes = checkpoint + process;
  }
  return memory;
}

}  // namespace

Index MemoryForecast::total() const {
  Index sum = 0;
  for (const auto& [kind, bytes] : kinds) sum += bytes;
  return sum;
}

Index MemoryForecast::buffer_bytes() const {
  Index sum = 0;
  for (const auto& [kind, bytes] : kinds) sum += kind == kRuntimeKind ? 0 : bytes;
  return sum;
}

MemoryForecast MemoryForecast::for_evaluation() const {
  MemoryForecast used{.kinds = kinds};
  std::erase_if(used.kinds, [](const auto& kind) {
    return kind.first == name_of(Use::gradients) || kind.first == name_of(Use::optimizer) ||
           kind.first == kCheckpointKind;
  });
  return used;
}

MemoryForecast forecast_memory(const RunPlan& plan, GridPoint point, int threads) {
  return memory_for(Work::training, plan, point, threads);
}

MemoryForecast forecast_evaluation(const RunPlan& plan, GridPoint point, int threads) {
  MemoryForecast memory = memory_for(Work::evaluation, plan, point, threads);
  std::erase_if(memory.kinds, [](const auto& kind) { return kind.second == 0; });
  return memory;
}

MemoryForecast forecast_memory(const RunPlan& plan, int threads) {
  MemoryForecast largest;
  for (int stage = 0; stage < plan.grid().pp; ++stage) {
    // The first rank of each axis has the largest parts.
    MemoryForecast memory = forecast_memory(plan, {0, 0, stage}, threads);
    if (memory.total() > largest.total()) largest = std::move(memory);
  }
  return largest;
}

}  // namespace anygrid
