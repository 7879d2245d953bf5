#include "job_totals.hpp"

#include "core/strings.hpp"

namespace anygrid::profile {
namespace {

/// Gives the time of steps and passes that no span inside them took a row of its own.
Totals without_frames(const Totals& totals) {
  Totals rows;
  for (const auto& [label, total] : totals) {
    if (label.kind == Kind::step || label.kind == Kind::pass) {
      rows[{Kind::host, "outside any operation"}].seconds += total.seconds;
    } else if (total.calls > 0) {
      rows[label] = total;
    }
  }
  return rows;
}

/// An empty row for every label that some rank has. In each round, one rank tells all that it can
/// add, so there are only as many rounds as kinds of ranks.
Totals rows_of_all_ranks(const Totals& own, const Communicator& world) {
  Totals all;
  while (true) {
    std::vector<std::string> lines;
    for (const auto& [label, total] : own) {
      if (all.contains(label)) continue;
      lines.push_back(
          fmt::format("{}\t{}\t{}", static_cast<int>(label.kind), label.name, label.shape));
    }
    const std::string news = world.first_text(join(lines, "\n"));
    if (news.empty()) return all;
    for (const std::string_view line : split(news, '\n')) {
      const std::vector<std::string_view> fields = split(line, '\t');
      all.try_emplace({static_cast<Kind>(parse_number<int>(fields[0]).value()),
                       std::string(fields[1]), std::string(fields[2])});
    }
  }
}

Totals sum_rows(const Totals& own, const Communicator& world) {
  Totals all = rows_of_all_ranks(own, world);
  for (const auto& [label, total] : own) all[label] = total;
  std::vector<double> values;
  for (const auto& [label, total] : all)
    values.insert(values.end(), {total.calls, total.seconds, total.flops, total.bytes});
  world.all_reduce(values, Reduce::sum);
  auto next = values.begin();
  for (auto& [label, total] : all) total = {*next++, *next++, *next++, *next++};
  return all;
}

std::vector<StageTotals> sum_stages(const Totals& own, const Grid& grid) {
  StageTotals mine;
  for (const auto& [label, total] : own)
    mine.seconds[static_cast<std::size_t>(label.kind)] += total.seconds;
  const Communicator& stage = grid.stage_host();
  mine.busiest_seconds = stage.reduced(mine.own_work(), Reduce::max);
  mine.busiest_rank =
      stage.first_text(mine.own_work() == mine.busiest_seconds ? describe_rank(grid) : "");
  stage.all_reduce(mine.seconds, Reduce::sum);

  std::vector<StageTotals> stages(grid.shape().pp, mine);
  for (int at = 0; at < grid.shape().pp; ++at) {
    grid.pp_host().broadcast(std::span(stages[at].seconds), at);
    grid.pp_host().broadcast(std::span(&stages[at].busiest_seconds, 1), at);
    grid.pp_host().broadcast(stages[at].busiest_rank, at);
  }
  return stages;
}

}  // namespace

JobTotals sum_over_ranks(const Totals& own, const Grid& grid) {
  const Totals rows = without_frames(own);
  return {sum_rows(rows, grid.world()), sum_stages(rows, grid)};
}

std::string describe_rank(const Grid& grid) {
  const GridPoint point = grid.point();
  const int cp = grid.cp().size();
  return fmt::format("rank {} (tp {}, {}dp {}, pp {}) on {}", grid.world().rank(), point.tp,
                     cp > 1 ? fmt::format("cp {}, ", grid.cp().rank()) : "", point.dp / cp,
                     point.pp, host_name());
}

}  // namespace anygrid::profile
