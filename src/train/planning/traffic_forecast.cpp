#include "anygrid/train/forecast.hpp"
#include "model/experts/sizes.hpp"
#include "work_counts.hpp"

namespace anygrid {
namespace {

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

}  // namespace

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

}  // namespace anygrid
