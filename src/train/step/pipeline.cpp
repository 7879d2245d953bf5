#include "pipeline.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "train/profile/timed.hpp"

namespace anygrid {
namespace {

std::size_t side_of(const Action& action) {
  return static_cast<std::size_t>(action.pass);
}

Direction direction_of(const Action& action) {
  return action.pass == Pass::forward ? Direction::forward : Direction::backward;
}

profile::Span time_pass(const Action& action, const Backend& backend) {
  profile::Recorder* recorder = profile::recorder_of(backend);
  if (recorder == nullptr) return {};
  const char* name = action.pass == Pass::forward ? "forward" : "backward";
  return {recorder,
          {profile::Kind::pass, name, fmt::format("chunk {}", action.chunk)},
          {},
          action.round};
}

}  // namespace

P2PBuffers allocate_p2p(Arena& arena, const ModelSetup& setup, const Schedule& schedule) {
  const int stages = setup.layout.grid().pp;
  const bool is_ring = setup.layout.virtual_stages() > 1;
  const auto take = [&](bool needed, Index count) {
    std::vector<Tensor> buffers(needed ? count : 0);
    for (Tensor& buffer : buffers)
      buffer = arena.take(Use::communication, setup.dtype,
                          setup.zigzag.own_pairs().size() * setup.own_rows(), setup.model().hidden);
    return buffers;
  };
  const bool has_next = is_ring || setup.point.pp < stages - 1;
  const bool has_previous = is_ring || setup.point.pp > 0;
  return {.outgoing = {take(has_next, schedule.send_buffers()),
                       take(has_previous, schedule.send_buffers())},
          .incoming = {take(has_previous, 2), take(has_next, 2)}};
}

PipelineRunner::PipelineRunner(const Layout& layout, const Schedule& schedule,
                               const P2PBuffers& buffers, Stage& stage, const Grid& grid,
                               Backend& backend)
    : last_chunk_(layout.chunks() - 1),
      training_{schedule.actions()},
      scoring_{schedule.actions()},
      outgoing_{Ring(buffers.outgoing[0]), Ring(buffers.outgoing[1])},
      incoming_{Ring(buffers.incoming[0]), Ring(buffers.incoming[1])},
      stage_(stage),
      grid_(grid),
      backend_(backend) {
  std::erase_if(scoring_.list, [](const Action& action) { return action.pass == Pass::backward; });
}

void PipelineRunner::run(Actions& actions, const Inputs& inputs, StagePass pass) {
  announce(actions, inputs.samples());
  const std::vector<Action>& list = actions.list;
  // Interleaving, or a short batch, lists rounds for which no replica has a micro-batch.
  const auto exists = [&](const Action& action) { return action.round < inputs.rounds(); };
  auto expected = list.begin();
  for (auto action = list.begin(); action != list.end(); ++action) {
    // A message is asked for one action early, so that it arrives behind compute.
    for (; expected != list.end() && expected - action <= 1; ++expected)
      expect(*expected, inputs.micro_batch(expected->round));
    if (!exists(*action)) continue;
    const Pairs pairs = inputs.micro_batch(action->round);
    const auto next = std::find_if(action + 1, list.end(), exists);
    std::optional<UnitId> prefetch;
    if (next != list.end()) prefetch = stage_.first_unit(*next);

    receive(*action, pairs);
    {
      const profile::Span span = time_pass(*action, backend_);
      (stage_.*pass)(*action, pairs, prefetch);
    }
    send(*action, pairs);
  }
  for (Ring& ring : outgoing_) {
    for (Pending& message : ring.messages) message.wait();
  }
}

/// Another batch size brings other shapes, and so other kernels. All stages see the same sizes.
void PipelineRunner::announce(Actions& actions, Index samples) {
  if (grid_.shape().pp == 1) return;
  const bool is_new = std::ranges::count(actions.sizes_run, samples) == 0;
  if (is_new) actions.sizes_run.push_back(samples);
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    grid_.outgoing(direction).group->expect_new_kernels(is_new);
    grid_.incoming(direction).group->expect_new_kernels(is_new);
  }
}

bool PipelineRunner::receives(const Action& action, Pairs pairs) const {
  return pairs[0].size() > 0 && action.chunk != (action.pass == Pass::forward ? 0 : last_chunk_);
}

bool PipelineRunner::sends(const Action& action, Pairs pairs) const {
  return pairs[0].size() > 0 && action.chunk != (action.pass == Pass::forward ? last_chunk_ : 0);
}

Tensor PipelineRunner::rows_of(Tensor buffer, const Action& action, Pairs pairs) const {
  Index rows = 0;
  for (const MicroBatch& pair : pairs) rows += stage_.input(action, pair).rows;
  return buffer.first_rows(rows);
}

void PipelineRunner::expect(const Action& action, Pairs pairs) {
  if (!receives(action, pairs)) return;
  Ring& ring = incoming_[side_of(action)];
  const std::size_t turn = ring.started++ % ring.buffers.size();
  const Link link = grid_.incoming(direction_of(action));
  const Message message{link.peer, rows_of(ring.buffers[turn], action, pairs)};
  ring.messages[turn] = link.group->exchange({}, {&message, 1});
}

void PipelineRunner::receive(const Action& action, Pairs pairs) {
  if (!receives(action, pairs)) return;
  Ring& ring = incoming_[side_of(action)];
  const std::size_t turn = ring.taken++ % ring.buffers.size();
  ring.messages[turn].wait();
  for (Range rows; const MicroBatch& pair : pairs) {
    const Tensor input = stage_.input(action, pair);
    rows = {rows.end, rows.end + input.rows};
    backend_.copy(input, ring.buffers[turn].row_range(rows));
  }
}

void PipelineRunner::send(const Action& action, Pairs pairs) {
  if (!sends(action, pairs)) return;
  Ring& ring = outgoing_[side_of(action)];
  const std::size_t turn = ring.started++ % ring.buffers.size();
  const Link link = grid_.outgoing(direction_of(action));
  const Message message{link.peer, rows_of(ring.buffers[turn], action, pairs)};
  ring.messages[turn].wait();
  for (Range rows; const MicroBatch& pair : pairs) {
    const Tensor output = stage_.output(action, pair);
    rows = {rows.end, rows.end + output.rows};
    backend_.copy(message.tensor.row_range(rows), output);
  }
  ring.messages[turn] = link.group->exchange({&message, 1}, {});
}

}  // namespace anygrid
