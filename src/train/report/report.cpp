#include "report.hpp"

#include <fmt/format.h>

#include <span>

#include "anygrid/core/text.hpp"
#include "chart.hpp"

namespace anygrid {
namespace {

constexpr Index kColours = 8;
constexpr Index kDashes = 4;

// What all runs of a page share, which bounds its size.
constexpr Index kPageBuckets = 40'000;
constexpr Index kPageRestarts = 200;
constexpr Index kPageSkips = 400;

// The colours are Okabe and Ito's, which stay apart for the colour-blind.
constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>anygrid report</title>
<style>
:root{color-scheme:light dark;--page:#fff;--ink:#1c2026;--faint:#5d6673;--rule:#e3e6ea}
.c0{stroke:#0072b2}.c1{stroke:#d55e00}.c2{stroke:#009e73}.c3{stroke:#cc79a7}
.c4{stroke:#e69f00}.c5{stroke:#56b4e9}.c6{stroke:var(--ink)}.c7{stroke:#9a8f00}
@media (prefers-color-scheme:dark){
:root{--page:#14171c;--ink:#e4e7eb;--faint:#9aa3ae;--rule:#2b3038}
.c0{stroke:#56b4e9}.c1{stroke:#f5813a}.c2{stroke:#2cc79c}.c5{stroke:#2f7fd0}.c7{stroke:#f0e442}}
body{margin:0 auto;padding:16px 24px;max-width:1400px;background:var(--page);color:var(--ink);
font:15px/1.45 system-ui,sans-serif}
main{display:grid;gap:20px 32px;grid-template-columns:repeat(auto-fill,minmax(min(480px,100%),1fr))}
h1{font-size:22px}h2{font-size:17px;margin-top:28px}p,th{color:var(--faint)}
figure{margin:0}figcaption{font-weight:600;overflow-wrap:anywhere}
ul{margin:0;padding:0;list-style:none;display:flex;flex-wrap:wrap;gap:0 16px;font-size:13px}
table{border-collapse:collapse}li,td:first-child{overflow-wrap:anywhere}
th,td{padding:3px 20px 3px 0;border-bottom:1px solid var(--rule);text-align:left}
th{font-weight:400}td{font-variant-numeric:tabular-nums}
path{fill:none}text{fill:var(--faint);font-size:12px}
.x{text-anchor:middle}.y{text-anchor:end;dominant-baseline:middle}
.rule{stroke:var(--rule)}.axis{stroke:var(--faint)}
.line{stroke-width:1.3;stroke-linejoin:round;stroke-linecap:round;opacity:.85}.dot{stroke-width:6}
.d1{stroke-dasharray:7 4}.d2{stroke-dasharray:1 4}.d3{stroke-dasharray:8 4 1 4}
.restart{stroke-width:1.5;stroke-dasharray:2 4;opacity:.55}.skip{stroke-width:2}
.spike{stroke-width:8;stroke-linecap:round}
.swatch{width:26px;height:10px;margin-right:6px}.swatch path{stroke-width:2.5}
</style></head><body>
<h1>anygrid report</h1>
)";

/// Long paths differ at their end.
std::string shortened(const std::string& name) {
  constexpr std::size_t kMostBytes = 80;
  if (name.size() <= kMostBytes) return name;
  std::string_view end = std::string_view(name).substr(name.size() - kMostBytes);
  while (!end.empty() && utf8_length(end) == 0) end.remove_prefix(1);
  return fmt::format("…{}", end);
}

std::string table_row(const std::vector<std::string>& cells, const char* tag = "td") {
  std::string row;
  for (const std::string& cell : cells) row += fmt::format("<{0}>{1}</{0}>", tag, cell);
  return "<tr>" + row + "</tr>\n";
}

std::string table_of(const std::vector<std::string>& heads, const std::string& rows) {
  return "<table>" + table_row(heads, "th") + rows + "</table>\n";
}

class ReportPage {
 public:
  explicit ReportPage(const std::vector<RunHistory>& runs) : runs_(runs) {}

  std::string render() const {
    return fmt::format(
        "{}{}<p>The horizontal axis counts steps. Where a line has more steps than room, it joins "
        "their lowest and highest values. Dotted verticals are restarts, dots are spikes of the "
        "loss, and ticks at the foot are skipped steps; point at one for its step.</p>\n"
        "<main>\n{}</main>\n{}{}</body></html>\n",
        kPageHead, list_runs(), draw_charts(), list_spikes(), list_jobs());
  }

 private:
  Index count() const { return std::ssize(runs_); }
  std::string name(Index run) const { return shortened(runs_[run].name); }

  std::string name_cell(Index run) const {
    return draw_swatch(run % kColours, run / kColours) + escape_html(name(run));
  }

  /// All, or the last ones of a run that has very many.
  std::span<const JobStart> shown_jobs(Index run) const {
    const std::span jobs(runs_[run].jobs);
    return jobs.last(std::min(std::ssize(jobs), kPageRestarts / count()));
  }

  void mark_restarts(Index run, Chart& chart) const {
    for (const JobStart& job : shown_jobs(run)) {
      if (&job == runs_[run].jobs.data()) continue;
      chart.marks.push_back({ChartMark::Kind::restart,
                             {job.step},
                             fmt::format("restart at step {} {}", job.step, shortened(job.grid)),
                             run % kColours});
    }
  }

  Chart overlay(std::string title, bool is_logarithmic, Curve RunHistory::* curve) const {
    Chart chart{std::move(title), is_logarithmic};
    for (Index run = 0; run < count(); ++run) {
      chart.lines.push_back({name(run), &(runs_[run].*curve), run % kColours, run / kColours});
      mark_restarts(run, chart);
    }
    return chart;
  }

  Chart loss_chart() const {
    Chart chart = overlay("Loss", true, &RunHistory::loss);
    for (Index run = 0; run < count(); ++run) {
      for (const auto& [first_step, peak, rise] : runs_[run].spikes) {
        chart.marks.push_back({ChartMark::Kind::spike, peak,
                               fmt::format("step {}: loss {:.4g}", peak.step, peak.value),
                               run % kColours});
      }
      for (const CurvePoint point : runs_[run].skipped.points(kPageSkips / count())) {
        chart.marks.push_back({ChartMark::Kind::skip, point,
                               fmt::format("step {} was skipped", point.step), run % kColours});
      }
    }
    return chart;
  }

  /// A single run's datasets get the colours; among several runs they get the dashes.
  Chart validation_chart() const {
    Chart chart{.title = "Validation loss", .is_logarithmic = true, .has_legend = true};
    for (Index run = 0; run < count(); ++run) {
      for (Index set = 0; const auto& [dataset, curve] : runs_[run].validation) {
        const bool is_alone = count() == 1;
        chart.lines.push_back(
            {is_alone ? shortened(dataset) : name(run) + ": " + shortened(dataset), &curve,
             (is_alone ? set : run) % kColours, (is_alone ? set / kColours : set) % kDashes});
        ++set;
      }
    }
    return chart;
  }

  Chart time_chart(Index run) const {
    Chart chart{.title = "Seconds of a step, by kind: " + name(run),
                .is_logarithmic = true,
                .has_legend = true};
    for (Index kind = 0; kind < std::ssize(kTimeKinds); ++kind)
      chart.lines.push_back({kTimeKinds[kind], &runs_[run].seconds[kind], kind});
    mark_restarts(run, chart);
    return chart;
  }

  std::string draw_charts() const {
    std::vector<Chart> charts = {loss_chart(), validation_chart(),
                                 overlay("Gradient norm", true, &RunHistory::gradient_norm),
                                 overlay("Learning rate", false, &RunHistory::rate),
                                 overlay("Tokens a second", false, &RunHistory::speed)};
    const auto has_experts = [](const RunHistory& run) { return !run.balance_loss.empty(); };
    if (std::ranges::any_of(runs_, has_experts)) {
      charts.push_back(overlay("Balance loss", false, &RunHistory::balance_loss));
      charts.push_back(overlay("Busiest expert's share", false, &RunHistory::busiest_expert_share));
    }
    Index last_step = 0;
    for (Index run = 0; run < count(); ++run) {
      charts.push_back(time_chart(run));
      last_step = std::max(last_step, runs_[run].last.step);
    }
    Index lines = 0;
    for (const Chart& chart : charts) lines += std::ssize(chart.lines);
    std::string figures;
    for (const Chart& chart : charts) figures += draw_chart(chart, last_step, kPageBuckets / lines);
    return figures;
  }

  std::string list_runs() const {
    std::string rows;
    for (Index at = 0; at < count(); ++at) {
      const RunHistory& run = runs_[at];
      rows += table_row({name_cell(at), format_count(run.last.step),
                         std::isnan(run.last.value) ? "" : fmt::format("{:.4f}", run.last.value),
                         std::isnan(run.tokens) ? "" : format_count(std::llrint(run.tokens)),
                         format_count(std::ssize(run.jobs))});
    }
    return table_of({"Run", "Last step", "Last loss", "Tokens", "Jobs"}, rows);
  }

  std::string list_spikes() const {
    std::string rows;
    for (Index run = 0; run < count(); ++run) {
      for (const auto& [first_step, peak, rise] : runs_[run].spikes) {
        rows += table_row({name_cell(run), std::to_string(first_step), std::to_string(peak.step),
                           fmt::format("{:.4g}", peak.value), fmt::format("{:.3g} ×", rise)});
      }
    }
    if (rows.empty()) return "";
    return "<h2>The largest spikes</h2>" +
           table_of({"Run", "First step", "Step of the peak", "Loss", "Over the recent mean"},
                    rows);
  }

  std::string list_jobs() const {
    std::string rows;
    for (Index run = 0; run < count(); ++run) {
      if (const Index hidden = std::ssize(runs_[run].jobs) - std::ssize(shown_jobs(run)))
        rows += table_row({name_cell(run), plural(hidden, "earlier job"), "", ""});
      for (const JobStart& job : shown_jobs(run)) {
        rows += table_row({name_cell(run), std::to_string(job.step),
                           escape_html(shortened(job.grid)), escape_html(shortened(job.time))});
      }
    }
    return "<h2>Jobs</h2>" + table_of({"Run", "First step", "Grid", "Time"}, rows);
  }

  const std::vector<RunHistory>& runs_;
};

}  // namespace

std::string render_report(const std::vector<RunHistory>& runs) {
  return ReportPage(runs).render();
}

}  // namespace anygrid
