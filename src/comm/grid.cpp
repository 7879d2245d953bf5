#include "anygrid/comm/grid.hpp"

#include <tuple>

#include "anygrid/comm/mpi_collectives.hpp"
#include "group_use.hpp"
#ifdef ANYGRID_CUDA
#include "nccl/gpu_collectives.hpp"
#endif

namespace anygrid {
namespace {

constexpr auto kForward = static_cast<std::size_t>(Direction::forward);
constexpr auto kBackward = static_cast<std::size_t>(Direction::backward);

std::unique_ptr<Collectives> collectives_for(Communicator ranks, Backend& backend,
                                             [[maybe_unused]] bool ranks_share_gpu,
                                             [[maybe_unused]] GroupUse use) {
  std::string name = ranks.name();
#ifdef ANYGRID_CUDA
  if (backend.device() == Device::cuda)
    return make_gpu_collectives(std::move(ranks), std::move(name), backend, ranks_share_gpu, use);
#endif
  ensure(backend.device() == Device::cpu, "a build without CUDA runs on the CPU");
  return make_mpi_collectives(std::move(ranks), std::move(name));
}

GridShape checked(GridShape shape, const Communicator& world) {
  ensure(shape.ranks() == world.size(), "the grid has as many places as there are ranks");
  return shape;
}

/// Edge e of the ring joins stage e to the next. Edges of one round share no stage, so one split
/// makes them all.
int round_of_edge(int edge, int stages) {
  return stages % 2 == 1 && edge == stages - 1 ? 2 : edge % 2;
}

Link link_through(const std::unique_ptr<Collectives>& pair) {
  ensure(pair != nullptr, "a pipeline with links has several stages");
  return {pair.get(), 1 - pair->rank()};
}

}  // namespace

Grid::Grid(const Communicator& world, GridShape shape, Backend& backend, bool ranks_share_gpu)
    : Grid(world, shape, {}, backend, ranks_share_gpu) {}

Grid::Grid(const Communicator& world, GridShape shape, DpFactors factors, Backend& backend,
           bool ranks_share_gpu)
    : world_(world),
      shape_(checked(shape, world)),
      point_(shape.point_of(world.rank())),
      tp_host_(world.split(shape.rank_of({0, point_.dp, point_.pp}), "its tensor-parallel group")),
      dp_host_(world.split(shape.rank_of({point_.tp, 0, point_.pp}), "its data-parallel group")),
      pp_host_(world.split(shape.rank_of({point_.tp, point_.dp, 0}), "its pipeline")),
      stage_host_(world.split(point_.pp, "its pipeline stage")),
      expert_dp_host_(dp_host_.split(factors.ep_rank(point_.dp), "the replicas of its experts")) {
#ifdef ANYGRID_CUDA
  if (backend.device() == Device::cuda) expect_one_block_cap(world);
#endif
  const auto on_device = [&](Communicator ranks, GroupUse use = GroupUse::bulk) {
    return collectives_for(std::move(ranks), backend, ranks_share_gpu, use);
  };
  const int stage = point_.pp;
  const int stages = shape.pp;
  tp_ = on_device(tp_host_.duplicate());
  dp_ = on_device(dp_host_.duplicate());
  const auto [cp, ep] = factors;
  ensure(shape.dp % (cp * ep) == 0, "the DP axis holds whole CP and EP groups");
  const auto within_dp = [&](int size, int colour, const char* name, GroupUse use) {
    const auto ranks = [&] { return size == 1 ? world.alone() : dp_host_.split(colour, name); };
    std::unique_ptr<Collectives> counts = make_mpi_collectives(ranks(), name);
    return std::pair(on_device(ranks(), use), std::move(counts));
  };
  std::tie(cp_, cp_counts_) =
      within_dp(cp, point_.dp / cp, "its context-parallel group", GroupUse::bulk);
  std::tie(ep_, ep_counts_) = within_dp(ep, factors.expert_dp_rank(point_.dp),
                                        "its expert-parallel group", GroupUse::all_to_all);
  if (ep > 1) expert_dp_ = on_device(expert_dp_host_.duplicate());
  ends_ = on_device(pp_host_.split(stage == stages - 1 ? 0 : stage, "its pipeline's two ends"));

  const int previous = (stage + stages - 1) % stages;
  for (int round = 0; stages > 1 && round < 2 + stages % 2; ++round) {
    const bool to_next = round_of_edge(stage, stages) == round;
    const bool to_previous = round_of_edge(previous, stages) == round;
    const int edge = to_next ? stage : previous;
    const Communicator pair = pp_host_.split(to_next || to_previous ? edge : stages);
    if (!to_next && !to_previous) continue;
    const auto link = [&](int from, int to) {
      return on_device(
          pair.duplicate(fmt::format("the pipeline's link from stage {} to stage {}", from, to)),
          GroupUse::pipeline);
    };
    (to_next ? outgoing_ : incoming_)[kForward] = link(edge, (edge + 1) % stages);
    (to_next ? incoming_ : outgoing_)[kBackward] = link((edge + 1) % stages, edge);
  }
}

Link Grid::outgoing(Direction direction) const {
  return link_through(outgoing_[static_cast<std::size_t>(direction)]);
}

Link Grid::incoming(Direction direction) const {
  return link_through(incoming_[static_cast<std::size_t>(direction)]);
}

double Grid::take_pipeline_wait_seconds() const {
  double seconds = ends_->take_wait_seconds();
  if (shape_.pp == 1) return seconds;
  for (const std::size_t direction : {kForward, kBackward}) {
    seconds += outgoing_[direction]->take_wait_seconds();
    seconds += incoming_[direction]->take_wait_seconds();
  }
  return seconds;
}

void Grid::wrap_groups(const Wrapper& wrap) {
  tp_ = wrap(std::move(tp_), Axis::tp);
  dp_ = wrap(std::move(dp_), Axis::dp);
  cp_ = wrap(std::move(cp_), Axis::cp);
  cp_counts_ = wrap(std::move(cp_counts_), Axis::cp);
  ep_ = wrap(std::move(ep_), Axis::ep);
  ep_counts_ = wrap(std::move(ep_counts_), Axis::ep);
  if (expert_dp_) expert_dp_ = wrap(std::move(expert_dp_), Axis::dp);
  ends_ = wrap(std::move(ends_), Axis::pp);
  if (shape_.pp == 1) return;
  for (ByDirection* links : {&outgoing_, &incoming_}) {
    for (std::unique_ptr<Collectives>& link : *links) link = wrap(std::move(link), Axis::pp);
  }
}

}  // namespace anygrid
