#include "anygrid/train/forecast.hpp"

#include "anygrid/backend/devices.hpp"
#include "anygrid/checkpoint/saver.hpp"
#include "anygrid/train/trainer.hpp"
#include "model/experts/sizes.hpp"
#include "model/layer.hpp"

namespace anygrid {
namespace {

/// The program, MPI and their buffers; on a GPU, an allowance for the CUDA context and NCCL.
constexpr Index kProcessBytes = Index{32} << 20;
constexpr Index kGpuRuntimeBytes = Index{2} << 30;

constexpr std::string_view kCheckpointKind = "checkpoint";
constexpr std::string_view kRuntimeKind = "runtime";

double real(Index value) {
  return static_cast<double>(value);
}

/// The share of a buffer that each rank of a group sends in a reduce-scatter or an all-gather.
double ring_share(int ranks) {
  return 1 - 1.0 / ranks;
}

/// The passes over a micro-batch, or over one of its pairs, that the busiest rank makes in a step.
Index passes_of(const RunPlan& plan) {
  return plan.batch().rounds() * plan.zigzag({}).own_pairs().size();
}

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

Index first_rank_kv_heads(const ModelSetup& setup) {
  Index kv_heads = 0;
  for (Index slice = 0; slice < setup.slices().end; ++slice) kv_heads += setup.kv_heads(slice);
  return kv_heads;
}

Index expert_layers_on(const Layout& layout, int stage) {
  const auto holds_experts = [&](UnitId unit) { return layout.table().holds_experts(unit); };
  return std::ranges::count_if(layout.stored_units(stage), holds_experts);
}

/// The float32 numbers of which each slice has a term, in one round on one stage.
double small_terms(const ModelSetup& setup, Index layers, bool has_head) {
  const ModelConfig& model = setup.model();
  const Index each_norm = setup.sequence_parallel ? model.hidden : 0;
  const Index each_layer = 2 * each_norm + (model.qk_norm ? 2 * model.head_dim : 0);
  const Index slots =
      expert_layers_on(setup.layout, setup.point.pp) * setup.tokens * ExpertSizes(setup).slots();
  return real(layers * each_layer + slots + (has_head ? each_norm + 3 * setup.tokens : 0));
}

/// Of the first TP rank, which has the most slices.
double tp_traffic(const RunPlan& plan, int stage, Index layers) {
  if (plan.grid().tp == 1) return 0;
  const ModelSetup setup = plan.model_setup({0, 0, stage});
  const auto bytes_without = [&](int rank) {
    const Index rows = setup.tokens - setup.tokens_of(rank, setup.tokens).size();
    return real(rows * setup.model().hidden * size_of(setup.dtype));
  };
  const double scatter = bytes_without(0) * real(setup.slices().size());
  const double gather = bytes_without(1);
  double each_layer = 4 * (scatter + gather);
  if (setup.recompute == Recompute::full)
    each_layer += scatter + gather * (setup.sequence_parallel ? 2 : 1);
  if (setup.recompute == Recompute::selective && setup.sequence_parallel) each_layer += 2 * gather;
  const bool has_head = stage == plan.grid().pp - 1;
  const int ends = static_cast<int>(stage == 0) + static_cast<int>(has_head);
  const double terms = 4 * small_terms(setup, layers, has_head) * real(setup.layout.slices()) *
                       ring_share(plan.grid().tp);
  return real(passes_of(plan)) * (real(layers) * each_layer + ends * (scatter + gather) + terms);
}

/// How often ZeRO-3 gathers a unit in a step. What is still in one of its two buffers when the
/// passes turn round is not gathered again. In a pipeline that is left out.
double gathers_of(const Layout& layout, UnitId unit, double rounds) {
  const ParameterTable& table = layout.table();
  if (unit == ParameterTable::embedding_unit() || unit == table.head_unit()) return rounds;
  if (layout.grid().pp > 1) return 2 * rounds;
  if (!table.holds_experts(unit))
    return unit == ParameterTable::layer_unit(0) ? rounds + 1 : 2 * rounds;
  return (table.holds_experts(unit - 2) ? rounds : 1) +
         (table.holds_experts(unit + 2) ? rounds : 0);
}

/// For the routed experts, or for all other units.
double dp_traffic(const RunPlan& plan, int stage, bool of_experts) {
  const Layout& layout = plan.layout();
  const OptimizerSetup dense = plan.optimizer_setup({0, 0, stage});
  const OptimizerSetup setup = of_experts ? dense.for_experts() : dense;
  const double rounds = real(setup.batch.rounds());
  const bool sends_each_run = setup.scatters_gradients() || setup.keeps_groups();
  const double runs = real(setup.keeps_groups() ? ceil_div(setup.batch.rounds(), setup.batch.run)
                                                : setup.batch.rounds() * setup.terms());
  const double compute_size = real(size_of(setup.dtype));
  double bytes = 0;
  for (UnitId unit = 0; unit < layout.table().unit_count(); ++unit) {
    if (layout.table().holds_experts(unit) != of_experts || layout.stage_of(unit) != stage)
      continue;
    const double elements = real(layout.unit(unit, 0).size());
    const bool stored = layout.storage_of(unit) == unit;
    if (sends_each_run || stored) bytes += 4 * elements * (sends_each_run ? runs : 1);
    if (setup.zero_stage == 3) {
      bytes += compute_size * elements * gathers_of(layout, unit, rounds);
    } else if (stored) {
      bytes += (setup.zero_stage == 0 ? 4 : compute_size) * elements;  // Gradients, or new weights.
    }
  }
  return bytes * ring_share(plan.grid().dp / (of_experts ? plan.ep() : 1));
}

/// A rank sends each row's x in both passes and its dy, and returns each slice's y, dx and dot.
double ep_traffic(const RunPlan& plan, int stage) {
  const ModelSetup setup = plan.model_setup({0, 0, stage});
  const Index slices = setup.slices().size();
  const Index each_row =
      (3 + 2 * slices) * setup.model().hidden * size_of(setup.dtype) + 4 * slices;
  return real(passes_of(plan) * expert_layers_on(plan.layout(), stage) * each_row) *
         real(setup.tokens * setup.model().experts.per_token) * ring_share(plan.ep());
}

/// Of the last CP rank, whose keys all others see. It sends them in both passes, and returns a term
/// for each earlier key. A window bounds both.
double cp_traffic(const RunPlan& plan, int stage) {
  if (plan.cp() == 1) return 0;
  const ModelSetup setup = plan.model_setup({0, plan.cp() - 1, stage});
  const Range pairs = setup.zigzag.own_pairs();
  const auto [early, late] = setup.zigzag.parts_of(pairs);
  Index rows = 0;
  for (int chunk = stage; chunk < plan.layout().chunks(); chunk += plan.grid().pp) {
    const Range layers = plan.layout().layers_of(chunk);
    for (Index layer = layers.begin; layer < layers.end; ++layer) {
      const Index window = setup.model().window(layer);
      const auto within_reach = [&](Index keys) {
        return window > 0 ? std::min(keys, window) : keys;
      };
      const Index readers = window > 0 ? ceil_div(window, late.size()) : plan.cp();
      rows += 2 * std::min<Index>(readers, plan.cp() - 1) * within_reach(late.end - early.begin) +
              pairs.size() * within_reach(early.begin);
    }
  }
  return real(plan.batch().rounds() * plan.batch().micro_batch_size) * real(rows) *
         real(2 * first_rank_kv_heads(setup) * setup.model().head_dim * size_of(setup.dtype));
}

double pipeline_traffic(const RunPlan& plan, int stage) {
  const GridShape grid = plan.grid();
  if (grid.pp == 1) return 0;
  const ModelSetup setup = plan.model_setup({0, 0, stage});
  const bool is_end = stage == 0 || stage == grid.pp - 1;
  const Index messages = 2 * plan.layout().virtual_stages() - static_cast<int>(is_end);
  double bytes = real(passes_of(plan) * messages) *
                 real(setup.own_rows() * setup.model().hidden * size_of(setup.dtype));
  if (is_end && setup.model().tied) {
    bytes += 4 * real(plan.layout().unit(ParameterTable::embedding_unit(), 0).size()) /
             (plan.zero_stage() > 0 ? grid.dp : 1);
  }
  return bytes;
}

double flops_of(const Config& config, Range layers) {
  double flops = 0;
  for (Index layer = layers.begin; layer < layers.end; ++layer)
    flops += Layer(config.model, layer).flops_per_token(config.tokens.sequence_length);
  return flops;
}

double head_flops(const ModelConfig& model) {
  return 6 * real(model.hidden) * real(model.vocabulary);
}

/// What the first EP rank does in an expert layer beyond its share, for each of its own tokens. It
/// may have more experts than others, and it recomputes gate and up for the rows of its guests.
double extra_expert_flops(const RunPlan& plan) {
  const ModelConfig& model = plan.config().model;
  if (plan.ep() == 1) return 0;
  const double share =
      real(plan.layout().experts_of(0).size() * plan.ep()) / real(model.experts.count);
  const double recomputed = plan.config().parallelism.recompute == Recompute::full ? 0
                            : plan.ep() > kMostRanksThatKeep                       ? 1
                                                             : ring_share(plan.ep());
  return real(model.experts.per_token * model.experts.width * model.hidden) *
         (share * (18 + 4 * recomputed) - 18);
}

/// On a GPU, each expert's ten or so calls in a pass take time however few rows they have. A rank
/// makes them for every expert of the model, or under EP for its own and every sender.
double expert_launch_seconds(const RunPlan& plan) {
  constexpr double kSecondsForEachExpert = 50e-6;
  if (plan.device() == Device::cpu) return 0;
  Index layers = 0;
  for (int stage = 0; stage < plan.grid().pp; ++stage)
    layers = std::max(layers, expert_layers_on(plan.layout(), stage));
  const Index experts = plan.layout().experts_of(0).size() * plan.ep();
  return kSecondsForEachExpert *
         real(passes_of(plan) * layers * experts * plan.layout().slices_of(0).size());
}

/// For each token, with what it recomputes.
double busiest_stage_flops(const RunPlan& plan) {
  constexpr std::array kRecomputeCost = {1.0, 1.03, 1.27};
  const Config& config = plan.config();
  const double factor = kRecomputeCost[static_cast<std::size_t>(config.parallelism.recompute)];
  std::vector<double> stages(plan.grid().pp);
  for (int chunk = 0; chunk < plan.layout().chunks(); ++chunk)
    stages[chunk % plan.grid().pp] += factor * flops_of(config, plan.layout().layers_of(chunk));
  for (int stage = 0; stage < plan.grid().pp; ++stage)
    stages[stage] += real(expert_layers_on(plan.layout(), stage)) * extra_expert_flops(plan);
  stages.back() += head_flops(config.model);
  return *std::max_element(stages.begin(), stages.end());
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

Traffic forecast_traffic(const RunPlan& plan) {
  const std::vector<Index> layers = layers_per_stage(plan.layout());
  Traffic most;
  for (int stage = 0; stage < plan.grid().pp; ++stage) {
    most = {std::max(most.tp, tp_traffic(plan, stage, layers[stage])),
            std::max(most.dp, dp_traffic(plan, stage, false) + dp_traffic(plan, stage, true)),
            std::max(most.pipeline, pipeline_traffic(plan, stage)),
            std::max(most.cp, cp_traffic(plan, stage)), std::max(most.ep, ep_traffic(plan, stage))};
  }
  return most;
}

double pipeline_bubble(const RunPlan& plan) {
  const double fill = plan.grid().pp - 1;
  return fill / (fill + real(plan.batch().rounds() * plan.layout().virtual_stages()));
}

double model_flops_per_token(const Config& config) {
  return flops_of(config, {0, config.model.layers}) + head_flops(config.model);
}

AssumedSpeeds assumed_speeds(const RunPlan& plan) {
  if (plan.device() == Device::cpu) return {200e9, 5e9, 2e9};
  return {plan.dtype() == DType::bf16 ? 400e12 : 40e12, 200e9, 25e9};
}

double relative_step_time(const RunPlan& plan) {
  return forecast_step_seconds(plan, kAssumedRanksPerNode);
}

double forecast_step_seconds(const RunPlan& plan, int ranks_per_node) {
  const AssumedSpeeds speeds = assumed_speeds(plan);
  const ModelSetup setup = plan.model_setup({});
  const double busiest = busiest_stage_flops(plan);
  const double compute = real(passes_of(plan) * setup.tokens) * busiest *
                         real(first_rank_kv_heads(setup)) / real(setup.model().kv_heads) /
                         speeds.flops;

  const Traffic traffic = forecast_traffic(plan);
  const auto seconds = [&](double bytes, int span) {
    const bool is_local = ranks_per_node % span == 0 || plan.grid().ranks() <= ranks_per_node;
    return bytes / (is_local ? speeds.within_node : speeds.between_nodes);
  };
  const GridShape grid = plan.grid();
  // Half of what replicas and stages send is taken to hide behind compute.
  const double exposed =
      (seconds(traffic.dp, grid.tp * grid.dp) + seconds(traffic.pipeline, grid.ranks())) / 2;
  const double in_layers = seconds(traffic.tp, grid.tp) + seconds(traffic.cp, grid.tp * plan.cp()) +
                           seconds(traffic.ep, grid.tp * plan.cp() * plan.ep());
  return (compute + expert_launch_seconds(plan) + in_layers) / (1 - pipeline_bubble(plan)) +
         exposed;
}

std::vector<Index> layers_per_stage(const Layout& layout) {
  std::vector<Index> layers(layout.grid().pp);
  for (int chunk = 0; chunk < layout.chunks(); ++chunk)
    layers[chunk % layout.grid().pp] += layout.layers_of(chunk).size();
  return layers;
}

}  // namespace anygrid
