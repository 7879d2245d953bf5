#pragma once

#include <array>
#include <functional>
#include <memory>

#include "anygrid/backend/backend.hpp"
#include "anygrid/comm/collectives.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/layout/grid_shape.hpp"

namespace anygrid {

/// Activations go forward, to the next stage; their gradients go backward.
enum class Direction { forward, backward };

/// One way between two neighbouring stages: `group->exchange` with `peer`.
struct Link {
  Collectives* group = nullptr;
  int peer = 0;
};

/// This rank's groups. In each, ranks are numbered by their place on that axis.
class Grid {
 public:
  /// Collective. `world` and `backend` must outlive the grid.
  Grid(const Communicator& world, GridShape shape, Backend& backend, bool ranks_share_gpu);

  /// The same, with context-parallel and expert-parallel groups within the DP axis.
  Grid(const Communicator& world, GridShape shape, DpFactors factors, Backend& backend,
       bool ranks_share_gpu);

  GridShape shape() const { return shape_; }
  GridPoint point() const { return point_; }

  // For host memory.
  const Communicator& world() const { return world_; }
  const Communicator& tp_host() const { return tp_host_; }
  const Communicator& dp_host() const { return dp_host_; }
  const Communicator& pp_host() const { return pp_host_; }
  /// All TP x DP ranks of this stage.
  const Communicator& stage_host() const { return stage_host_; }
  /// The ranks of the DP axis that have the same experts.
  const Communicator& expert_dp_host() const { return expert_dp_host_; }
  /// For the router's counts, which the host needs within a pass.
  Collectives& cp_counts() const { return *cp_counts_; }
  Collectives& ep_counts() const { return *ep_counts_; }

  // For the back end's memory.
  Collectives& tp() const { return *tp_; }
  Collectives& dp() const { return *dp_; }
  Collectives& cp() const { return *cp_; }
  Collectives& ep() const { return *ep_; }
  /// Without expert parallelism, this is dp() itself.
  Collectives& expert_dp() const { return expert_dp_ ? *expert_dp_ : *dp_; }
  /// The first and the last stage of this pipeline, as ranks 0 and 1. Other stages are alone in it.
  Collectives& ends() const { return *ends_; }

  /// The stages form a ring, the last one sending forward to the first. A rank's four links never
  /// queue behind one another. A single stage has none.
  Link outgoing(Direction direction) const;
  Link incoming(Direction direction) const;

  /// How long compute stood still for the links and the ends since the last call.
  double take_pipeline_wait_seconds() const;

  enum class Axis { tp, dp, pp, cp, ep };
  using Wrapper = std::function<std::unique_ptr<Collectives>(std::unique_ptr<Collectives>, Axis)>;

  /// Replaces each group of Collectives by what `wrap` makes of it, before any is used.
  void wrap_groups(const Wrapper& wrap);

 private:
  using ByDirection = std::array<std::unique_ptr<Collectives>, 2>;

  const Communicator& world_;
  GridShape shape_;
  GridPoint point_;
  Communicator tp_host_;
  Communicator dp_host_;
  Communicator pp_host_;
  Communicator stage_host_;
  Communicator expert_dp_host_;
  std::unique_ptr<Collectives> tp_;
  std::unique_ptr<Collectives> dp_;
  std::unique_ptr<Collectives> ends_;
  ByDirection outgoing_;
  ByDirection incoming_;
  std::unique_ptr<Collectives> cp_;
  std::unique_ptr<Collectives> ep_;
  std::unique_ptr<Collectives> expert_dp_;
  std::unique_ptr<Collectives> cp_counts_;
  std::unique_ptr<Collectives> ep_counts_;
};

}  // namespace anygrid
