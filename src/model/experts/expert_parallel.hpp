#pragma once

#include "anygrid/model/stage.hpp"
#include "products.hpp"

// Expert parallelism (Lepikhin et al. 2020, arXiv:2006.16668), without dropped tokens.
namespace anygrid {

/// Takes each row of ExpertBuffers::home to the rank that has its expert, and brings the result
/// back. Activations stay at the token's home: a rank serves one other rank at a time, and keeps
/// nothing of it. All calls are collective over EP, so a replica without tokens makes them too.
class ExpertParallel {
 public:
  /// The groups may be null if ep is 1.
  ExpertParallel(const ModelSetup& setup, Backend& backend, const StageGroups& groups,
                 const ExpertBuffers& buffers);

  /// The forward pass follows Dispatcher::sort.
  void run(Pass direction, const LayerActivations& saved, const UnitPass& pass);

 private:
  /// One call of run().
  struct Round {
    Pass direction;
    const LayerActivations& saved;
    const UnitPass& pass;
  };

  /// The rank that lies `hops` further round the ring, or back if that is negative.
  int peer(int hops) const { return (sizes_.ep_rank + ranks_ + hops) % ranks_; }
  const ExpertRows& guest(int hops) const { return buffers_.guests[(hops - 1) % 2]; }

  /// What `sender` has for some of the experts, and where that lies among its rows.
  std::span<const std::int32_t> rows_for(const Round& round, int sender, Range experts) const;
  Range place_of(const Round& round, int sender, Range experts) const;

  /// Runs some of this rank's experts on the rows from `hops` places back, or at 0 on its own.
  void serve(const Round& round, int hops, Range experts, bool is_their_first) const;
  void serve_shared(const Round& round) const;

  enum class Way { out, back };
  Pending exchange(const Round& round, int hops, Way way);

  const ModelSetup& setup_;
  StageGroups groups_;
  const ExpertBuffers& buffers_;
  ExpertSizes sizes_;
  int ranks_;
  ExpertProducts products_;
  std::vector<Message> at_home_;
  std::vector<Message> for_guest_;
};

}  // namespace anygrid
