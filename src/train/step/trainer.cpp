#include "anygrid/train/trainer.hpp"

#include <cmath>
#include <utility>

#include "anygrid/core/stopwatch.hpp"
#include "anygrid/optim/optimizer.hpp"
#include "anygrid/optim/rate.hpp"
#include "model/experts/balance.hpp"
#include "pipeline.hpp"
#include "train/profile/timed.hpp"

namespace anygrid {
namespace {

struct RankBuffers {
  OptimizerBuffers optimizer;
  ModelBuffers model;
  InputBuffers inputs;
  P2PBuffers p2p;
};

OptimizerSetup optimizer_setup(const RunPlan& plan, GridPoint point, Work work) {
  OptimizerSetup setup = plan.optimizer_setup(point);
  setup.trains = work == Work::training;
  return setup;
}

/// If no backward pass follows, all layers and all micro-batches can share their activations.
ModelBuffers allocate_model(Arena& arena, const RunPlan& plan, GridPoint point,
                            const Schedule& schedule, Work work) {
  ModelSetup setup = plan.model_setup(point);
  if (work == Work::training) return carve_model(arena, setup, schedule);
  setup.recompute = Recompute::full;
  const Pipeline pipeline{.stages = plan.grid().pp,
                          .virtual_stages = plan.layout().virtual_stages()};
  return carve_model(arena, setup, Schedule(pipeline, point.pp, 1));
}

RankBuffers allocate_rank(Arena& arena, const RunPlan& plan, GridPoint point,
                          const Schedule& schedule, Work work) {
  return {carve_optimizer(arena, optimizer_setup(plan, point, work)),
          allocate_model(arena, plan, point, schedule, work), allocate_inputs(arena, plan, point),
          allocate_p2p(arena, plan.model_setup(point), schedule)};
}

/// Throws if the step has diverged, unless the config skips such steps.
bool is_skipped(const StepResult& result, const OptimizerConfig& config, Index step) {
  const bool is_finite = std::isfinite(result.loss) && std::isfinite(result.gradient_norm);
  if (const std::optional<double> limit = config.skip_above_grad_norm)
    return !is_finite || result.gradient_norm > *limit;
  if (is_finite) return false;
  throw SharedError(
      ExitStatus::failure,
      fmt::format("the run diverged at step {}: the loss is {} and the gradient norm {}, which "
                  "is not finite. Nothing of this step was saved; lower the learning rate or set "
                  "optimizer.clip_grad, and restart from a checkpoint",
                  step, result.loss, result.gradient_norm));
}

}  // namespace

Arena count_buffers(const RunPlan& plan, GridPoint point) {
  return count_buffers(plan, point, Work::training);
}

Arena count_buffers(const RunPlan& plan, GridPoint point, Work work) {
  Arena arena;
  allocate_rank(arena, plan, point, plan.schedule(point.pp), work);
  return arena;
}

struct Trainer::Parts {
  Parts(const RunPlan& plan, const Schedule& schedule, RankBuffers buffers, const Grid& grid,
        Backend& backend, Work work)
      : optimizer(optimizer_setup(plan, grid.point(), work), std::move(buffers.optimizer),
                  plan.config().optimizer, plan.batch().rounds(), backend, grid),
        stage(plan.model_setup(grid.point()), std::move(buffers.model), backend,
              {&grid.tp(), &grid.cp(), &grid.ep(), &grid.cp_counts(), &grid.ep_counts()},
              optimizer.weights(), optimizer.gradients()),
        inputs(plan, grid.point(), buffers.inputs, backend),
        pipeline(plan.layout(), schedule, buffers.p2p, stage, grid, backend) {}

  Optimizer optimizer;
  Stage stage;
  Inputs inputs;
  PipelineRunner pipeline;
};

Trainer::Trainer(const RunPlan& plan, const Grid& grid, Backend& backend)
    : Trainer(plan, grid, backend, Work::training) {}

Trainer::Trainer(const RunPlan& plan, const Grid& grid, Backend& backend, Work work)
    : plan_(plan),
      grid_(grid),
      backend_(backend),
      losses_(sums_per_pass(plan) * plan.batch().micro_batches() * pair_count(plan.config())),
      work_(work) {
  const GridPoint point = grid.point();
  ensure(grid.cp().size() == plan.cp(), "the grid has the plan's CP groups");
  grid.world().agree([&] {
    arena_ = Arena(count_buffers(plan, point, work),
                   [&](Index bytes) { return backend.allocate(bytes); });
    backend.prepare(plan.model_setup(point).step_shape());
    const Schedule schedule = plan.schedule(point.pp);
    parts_ = std::make_unique<Parts>(
        plan, schedule, allocate_rank(arena_, plan, point, schedule, work), grid, backend, work);
  });
}

Trainer::~Trainer() {
  // Between steps, updated weights may still be spreading, and every replica has begun that. After
  // a failure within a step, peers may never answer.
  try {
    if (!is_busy_) parts_->optimizer.state();
  } catch (const Error&) {
    is_busy_ = true;
  }
  if (is_busy_) arena_.abandon();
}

const RankState& Trainer::state() {
  if (!std::exchange(is_checked_, true)) parts_->optimizer.check_compute_weights();
  return parts_->optimizer.state();
}

void Trainer::share_state() {
  parts_->optimizer.share_state();
}

StepResult Trainer::step(Index step, Index adam_step, const SampleReader& read) {
  ensure(work_ == Work::training, "a step has gradients and moments");
  const Stopwatch stopwatch;
  const OptimizerConfig& config = plan_.config().optimizer;
  if (plan_.config().tokens.skips(step)) {
    return {.loss = NAN,
            .gradient_norm = NAN,
            .rate = learning_rate(config.rate, step),
            .skipped = true};
  }
  take_waits();  // Those of loading, saving or validation are not this step's.
  Score score{.labels = load(plan_.batch().samples, read)};
  const auto labels = static_cast<double>(std::max<Index>(score.labels, 1));
  is_busy_ = true;
  parts_->stage.begin_step(labels / static_cast<double>(plan_.batch().samples));
  parts_->pipeline.train(parts_->inputs);
  const double norm_of_sum = [&] {
    const profile::Span span = profile::host_reduction(backend_, "gradient norm");
    return parts_->optimizer.finish_gradients();
  }();
  add_losses(score, Work::training);
  is_busy_ = false;

  StepResult result{score.mean(), norm_of_sum / labels, learning_rate(config.rate, step)};
  result.z_loss = score.z_mean();
  result.experts = measure_experts();
  const Index interval = plan_.config().general.layer_statistics_interval;
  if (interval > 0 && step % interval == 0) result.layers = measure_layers(labels);
  result.skipped = is_skipped(result, config, step);
  if (!result.skipped) {
    const double clip =
        config.clip ? std::min(1.0, *config.clip / (result.gradient_norm + 1e-6)) : 1.0;
    parts_->optimizer.update(result.rate, adam_step, clip / labels);
    is_checked_ = false;
  }
  backend_.synchronize();
  result.times = take_waits();
  result.times.total = stopwatch.seconds();
  return result;
}

std::vector<LayerNorms> Trainer::measure_layers(double labels) {
  const ParameterTable& table = plan_.layout().table();
  std::vector<LayerNorms> layers;
  for (const auto& [gradient, weights] : parts_->optimizer.unit_norms()) {
    const auto unit = static_cast<UnitId>(layers.size());
    layers.push_back({fmt::format("model.layers.{}{}", table.layer_of(unit),
                                  table.holds_experts(unit) ? ".mlp.experts" : ""),
                      gradient / labels, weights});
  }
  layers[ParameterTable::embedding_unit()].name = "model.embed_tokens";
  layers[table.norm_unit()].name = "model.norm";
  layers[table.head_unit()].name = "lm_head";
  if (plan_.config().model.tied) layers.pop_back();
  return layers;
}

std::optional<ExpertLoad> Trainer::measure_experts() {
  const std::span<double> sums = parts_->stage.routing_sums();
  if (sums.empty()) return std::nullopt;
  const profile::Span span = profile::host_reduction(backend_, "routing");
  if (grid_.point().tp != 0) std::ranges::fill(sums, 0);  // TP ranks all route the same tokens.
  grid_.world().all_reduce(sums, Reduce::sum);
  const ModelConfig& model = plan_.config().model;
  return ExpertLoad{mean_balance_loss(sums, model, plan_.batch().samples),
                    busiest_expert_share(sums, model)};
}

Score Trainer::evaluate(Index samples, const SampleReader& read) {
  const Index batch = plan_.batch().samples;
  Score score;
  for (Index first = 0; first < samples; first += batch) {
    score.labels += load(std::min(batch, samples - first),
                         [&](Index number, Sample out) { read(first + number, out); });
    is_busy_ = true;
    parts_->pipeline.score(parts_->inputs);
    is_busy_ = false;
    add_losses(score, Work::evaluation);
  }
  backend_.synchronize();
  return score;
}

/// One of the ranks that have the same tokens reports their labels and losses.
bool Trainer::reports() const {
  return grid_.point().tp == 0 && grid_.point().pp == grid_.shape().pp - 1;
}

Index Trainer::load(Index samples, const SampleReader& read) {
  const profile::Span span = profile::host_reduction(backend_, "labels");
  const Index labels = grid_.world().agree([&] { return parts_->inputs.load(samples, read); });
  return grid_.world().reduced<Index>(reports() ? labels : 0, Reduce::sum);
}

void Trainer::add_losses(Score& score, Work work) {
  const profile::Span span = profile::host_reduction(backend_, "losses");
  std::fill(losses_.begin(), losses_.end(), 0.0);
  if (reports()) parts_->inputs.report(losses_);
  // One rank has each loss, so this rounds nothing.
  grid_.world().all_reduce(losses_, Reduce::sum);
  const Index sums = sums_per_pass(plan_);
  for (Index at = 0; at < std::ssize(losses_); at += sums) {
    const double whole = losses_[at];
    const double plain = losses_[at + sums - 1];
    score.sum += work == Work::training ? whole : plain;
    if (sums > 1) score.z_sum = score.z_sum.value_or(0) + (whole - plain);
  }
}

StepTimes Trainer::take_waits() {
  return {.tp = grid_.tp().take_wait_seconds(),
          .dp = grid_.dp().take_wait_seconds() + grid_.expert_dp().take_wait_seconds(),
          .pipeline = grid_.take_pipeline_wait_seconds(),
          .cp = grid_.cp().take_wait_seconds() + grid_.cp_counts().take_wait_seconds(),
          .ep = grid_.ep().take_wait_seconds() + grid_.ep_counts().take_wait_seconds()};
}

}  // namespace anygrid
