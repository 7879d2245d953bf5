#include <array>

#include "anygrid/train/forecast.hpp"
#include "model/experts/sizes.hpp"
#include "model/layer.hpp"
#include "work_counts.hpp"

namespace anygrid {
namespace {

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
