#pragma once

#include <array>
#include <vector>

#include "anygrid/comm/grid.hpp"
#include "anygrid/model/stage.hpp"
#include "inputs.hpp"

namespace anygrid {

/// Buffers for point-to-point messages, each as large as this rank's rows of the residual stream.
struct P2PBuffers {
  std::array<std::vector<Tensor>, 2> outgoing;  ///< By pass.
  std::array<std::vector<Tensor>, 2> incoming;
};

P2PBuffers allocate_p2p(Arena& arena, const ModelSetup& setup, const Schedule& schedule);

/// Runs a stage's schedule, passing activations on to the next stage and gradients back.
class PipelineRunner {
 public:
  PipelineRunner(const Layout& layout, const Schedule& schedule, const P2PBuffers& buffers,
                 Stage& stage, const Grid& grid, Backend& backend);

  /// Both passes of every micro-batch.
  void train(const Inputs& inputs) { run(training_, inputs, &Stage::run_pairs); }

  /// Forward passes and losses.
  void score(const Inputs& inputs) { run(scoring_, inputs, &Stage::evaluate_pairs); }

 private:
  /// Buffers that are used in turn, each with the message last started in it.
  struct Ring {
    explicit Ring(const std::vector<Tensor>& tensors)
        : buffers(tensors), messages(tensors.size()) {}
    std::vector<Tensor> buffers;
    std::vector<Pending> messages;
    std::size_t started = 0;
    std::size_t taken = 0;
  };

  struct Actions {
    std::vector<Action> list;
    std::vector<Index> sizes_run;  ///< The batch sizes that the list has run with.
  };

  using StagePass = decltype(&Stage::run_pairs);
  using Pairs = std::span<const MicroBatch>;

  void run(Actions& actions, const Inputs& inputs, StagePass pass);
  void announce(Actions& actions, Index samples);
  void expect(const Action& action, Pairs pairs);
  void receive(const Action& action, Pairs pairs);
  void send(const Action& action, Pairs pairs);
  bool receives(const Action& action, Pairs pairs) const;
  bool sends(const Action& action, Pairs pairs) const;

  /// The part of a buffer that holds these pairs' rows, one after another.
  Tensor rows_of(Tensor buffer, const Action& action, Pairs pairs) const;

  int last_chunk_;
  Actions training_;
  Actions scoring_;
  std::array<Ring, 2> outgoing_;
  std::array<Ring, 2> incoming_;
  Stage& stage_;
  const Grid& grid_;
  Backend& backend_;
};

}  // namespace anygrid
