#include "table.hpp"

#include <algorithm>

#include "anygrid/core/text.hpp"

namespace anygrid::profile {
namespace {

using Cells = std::vector<std::string>;

/// Pads the columns to one width each. Those in `numbers` are aligned to the right.
void append_columns(std::vector<std::string>& lines, const std::vector<Cells>& rows,
                    Range numbers) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Cells& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at)
      widths[at] = std::max(widths[at], row[at].size());
  }
  for (const Cells& row : rows) {
    std::string line;
    for (Index at = 0; at < std::ssize(row); ++at) {
      line += numbers.contains(at) ? fmt::format("  {:>{}}", row[at], widths[at])
                                   : fmt::format("  {:<{}}", row[at], widths[at]);
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

/// Empty for 0, which stands for what is not known.
std::string in_billions(double rate) {
  return rate > 0 ? fmt::format("{:.1f}", rate / 1e9) : "";
}

std::string in_percent(double share) {
  return fmt::format("{:.1f}%", 100 * share);
}

std::string describe_peaks(const Peaks& peaks) {
  if (peaks.flops == 0) return "  peak of a rank: not known for this device";
  return fmt::format("  peak of a rank: {} GFLOP/s{}, {}", in_billions(peaks.flops),
                     peaks.bytes > 0 ? fmt::format(" and {} GB/s", in_billions(peaks.bytes)) : "",
                     peaks.are_measured ? "measured as the job began" : "from the data sheet");
}

/// Longest first. The shapes of one operation that each take less than `least` seconds share a row.
std::vector<std::pair<Label, Total>> sorted_rows(const Totals& totals, double least) {
  std::map<std::string, Index> small_shapes;
  for (const auto& [label, total] : totals) small_shapes[label.name] += total.seconds < least;
  Totals merged;
  for (const auto& [label, total] : totals) {
    const Index shapes = total.seconds < least ? small_shapes[label.name] : 1;
    merged[{label.kind, label.name, shapes > 1 ? fmt::format("{} others", shapes) : label.shape}] +=
        total;
  }
  std::vector<std::pair<Label, Total>> rows(merged.begin(), merged.end());
  std::ranges::stable_sort(rows, std::greater(), [](auto& row) { return row.second.seconds; });
  return rows;
}

/// `rank_steps` is the number of steps that the totals add up, over all ranks.
std::vector<Cells> operation_cells(const Totals& totals, double whole, double rank_steps,
                                   const Peaks& peaks) {
  std::vector<Cells> rows = {
      {"operation", "shape", "calls/step", "ms/step", "share", "GFLOP/s", "GB/s", "of peak"}};
  for (const auto& [label, total] : sorted_rows(totals, 0.001 * whole)) {
    const double flops = total.seconds > 0 ? total.flops / total.seconds : 0;
    const double bytes = total.seconds > 0 ? total.bytes / total.seconds : 0;
    const auto [rate, peak] =
        flops > 0 ? std::pair(flops, peaks.flops) : std::pair(bytes, peaks.bytes);
    rows.push_back({label.name, label.shape,
                    total.calls > 0 ? fmt::format("{:g}", total.calls / rank_steps) : "",
                    fmt::format("{:.3f}", 1e3 * total.seconds / rank_steps),
                    in_percent(total.seconds / whole), in_billions(flops), in_billions(bytes),
                    label.kind == Kind::operation && peak > 0 ? in_percent(rate / peak) : ""});
  }
  return rows;
}

std::vector<Cells> stage_cells(const std::vector<StageTotals>& stages, double steps, int ranks) {
  std::vector<Cells> rows = {{"stage", "operations", "other work", "TP", "CP", "EP", "DP",
                              "pipeline", "all ranks", "busiest rank"}};
  for (const StageTotals& stage : stages) {
    Cells row = {std::to_string(rows.size() - 1)};
    for (const double seconds : stage.seconds)
      row.push_back(fmt::format("{:.3f}", 1e3 * seconds / steps / ranks));
    row.push_back(fmt::format("{}, {:.2f} x the mean", stage.busiest_rank,
                              stage.busiest_seconds * ranks / stage.own_work()));
    rows.push_back(row);
  }
  return rows;
}

}  // namespace

std::vector<std::string> format_table(const JobTotals& totals, Range steps, GridShape grid,
                                      const Peaks& peaks) {
  double whole = 0;
  for (const auto& [label, total] : totals.rows) whole += total.seconds;
  const auto rank_steps = static_cast<double>(steps.size() * grid.ranks());
  std::vector<std::string> lines = {
      fmt::format("profile of steps {}-{}: {:.3f} ms a step{}", steps.begin, steps.end - 1,
                  1e3 * whole / rank_steps,
                  grid.ranks() > 1 ? fmt::format(", as the mean of {} ranks", grid.ranks()) : ""),
      describe_peaks(peaks),
      "  attention's FLOPs leave out what the causal mask, a window or masked documents hide"};
  append_columns(lines, operation_cells(totals.rows, whole, rank_steps, peaks), {2, 8});
  if (grid.ranks() == 1) return lines;
  lines.emplace_back("  ms a step that a stage's ranks work, and wait for each group:");
  append_columns(lines,
                 stage_cells(totals.stages, static_cast<double>(steps.size()), grid.tp * grid.dp),
                 {0, 1 + kTimeKinds});
  return lines;
}

}  // namespace anygrid::profile
