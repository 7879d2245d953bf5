#include "expert_parallel.hpp"

#include <numeric>

#include "anygrid/core/error.hpp"

namespace anygrid {

ExpertParallel::ExpertParallel(const ModelSetup& setup, Backend& backend, const StageGroups& groups,
                               const ExpertBuffers& buffers)
    : setup_(setup),
      groups_(groups),
      buffers_(buffers),
      sizes_(setup),
      ranks_(setup.layout.factors().ep),
      products_(setup, backend, buffers) {
  ensure(ranks_ == (groups.ep == nullptr ? 1 : groups.ep->size()), "the EP group is the layout's");
}

std::span<const std::int32_t> ExpertParallel::rows_for(const Round& round, int sender,
                                                       Range experts) const {
  return std::span(round.saved.routing.rows)
      .subspan(sender * (sizes_.count + 1) + experts.begin, experts.size());
}

Range ExpertParallel::place_of(const Round& round, int sender, Range experts) const {
  const auto rows_before = [&](Index expert) {
    const std::span<const std::int32_t> rows = rows_for(round, sender, {0, expert});
    return std::reduce(rows.begin(), rows.end(), Index{0});
  };
  return {rows_before(experts.begin), rows_before(experts.end)};
}

// In hop h a rank sends its rows h places on, and serves those from h places back. The next guest's
// rows arrive, and the last one's results leave, while it works. Half of the work on its own rows
// comes before the guests and half after, which hides the first and the last message.
void ExpertParallel::run(Pass direction, const LayerActivations& saved, const UnitPass& pass) {
  const Round round{direction, saved, pass};
  const Range all{0, sizes_.own.size()};
  if (ranks_ == 1) {
    serve(round, 0, all, true);
    return serve_shared(round);
  }
  const Range early{0, ceil_div(all.end, 2)};
  const Range late{early.end, all.end};
  if (direction == Pass::forward) {
    groups_.ep_counts->all_gather(view_of(saved.routing.rows), {ranks_, ranks_, sizes_.count + 1})
        .wait();
  }
  Pending arrival = exchange(round, 1, Way::out);
  std::array<Pending, 2> results;
  serve(round, 0, early, true);
  for (int hops = 1; hops < ranks_; ++hops) {
    Pending awaited = arrival;
    if (hops + 1 < ranks_) arrival = exchange(round, hops + 1, Way::out);
    awaited.wait();
    results[hops % 2].wait();
    serve(round, hops, early, false);
    serve(round, hops, late, hops == 1);
    results[hops % 2] = exchange(round, hops, Way::back);
  }
  serve(round, 0, late, false);
  serve_shared(round);
  for (Pending& pending : results) pending.wait();
}

void ExpertParallel::serve_shared(const Round& round) const {
  if (sizes_.shared == 0 || round.pass.batch.size() == 0) return;
  const Range shared{sizes_.count, sizes_.count + 1};
  products_.run(round.direction,
                {buffers_.home,
                 place_of(round, sizes_.ep_rank, shared).begin,
                 rows_for(round, sizes_.ep_rank, shared),
                 {0, 1},
                 round.pass.weights,
                 round.pass.gradients,
                 round.pass.write,
                 &SliceActivations::gate_up},
                round.saved);
}

void ExpertParallel::serve(const Round& round, int hops, Range experts, bool is_their_first) const {
  const int sender = peer(-hops);
  const RoutedExperts& unit = round.pass.routed;
  // In exact mode each sender's pair has a term of its own; otherwise they all add up here.
  const Index term =
      setup_.exact ? sender * setup_.zigzag.own_pairs().size() + round.pass.batch.pair : 0;
  products_.run(round.direction,
                {hops == 0 ? buffers_.home : guest(hops),
                 hops == 0 ? place_of(round, sender, sizes_.own).begin : 0,
                 rows_for(round, sender, sizes_.own),
                 experts,
                 {*unit.offsets, unit.weights},
                 {*unit.offsets, unit.gradient.flat.row_range({term, term + 1})},
                 setup_.exact || is_their_first ? unit.gradient.write : Write::add,
                 hops == 0 ? &SliceActivations::routed_gate_up : nullptr},
                round.saved);
}

Pending ExpertParallel::exchange(const Round& round, int hops, Way way) {
  const auto list = [&](std::vector<Message>& messages, int rank, const ExpertRows& buffers,
                        Range rows) {
    const bool is_backward = round.direction == Pass::backward;
    const auto add = [&](bool travels, const Tensor& buffer) {
      if (travels) messages.push_back({rank, buffer.row_range(rows)});
    };
    messages.clear();
    add(way == Way::out, buffers.x);
    add(way == Way::out && is_backward, buffers.dy);
    for (const Tensor& result : buffers.results) add(way == Way::back, result);
    for (const Tensor& dots : buffers.dots) add(way == Way::back && is_backward, dots);
  };
  list(at_home_, peer(hops), buffers_.home,
       place_of(round, sizes_.ep_rank, setup_.layout.experts_of(peer(hops))));
  list(for_guest_, peer(-hops), guest(hops), {0, place_of(round, peer(-hops), sizes_.own).size()});
  return way == Way::out ? groups_.ep->exchange(at_home_, for_guest_)
                         : groups_.ep->exchange(for_guest_, at_home_);
}

}  // namespace anygrid
