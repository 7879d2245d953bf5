#include "train/report/report.hpp"

#include "anygrid/cli/commands.hpp"
#include "anygrid/core/text.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "data/files/new_file.hpp"
#include "data/files/paths.hpp"
#include "data/files/share.hpp"
#include "train/logs/rows.hpp"

namespace anygrid {
namespace {

/// An earlier report may be replaced, but a slip of the pen must not cost a log or a checkpoint.
void check_arguments(const ReportArguments& arguments) {
  const std::string name = lower_case(arguments.out);
  if (!(name.ends_with(".html") || name.ends_with(".htm")) || is_folder(arguments.out))
    throw InputError("--out {} is not an .html file; name one, such as report.html", arguments.out);
  if (std::ssize(arguments.runs) > kMostReportedRuns) {
    throw InputError("a report tells at most {} runs apart, and not {}; make several",
                     kMostReportedRuns, arguments.runs.size());
  }
  for (const std::string& run : arguments.runs) find_metrics(run);
}

void write_report(const ReportArguments& arguments, Console& console) {
  check_arguments(arguments);
  std::vector<RunHistory> runs(arguments.runs.size());
  std::ranges::transform(arguments.runs, runs.begin(), read_history);
  for (const RunHistory& run : runs) {
    if (run.damaged_lines == 0) continue;
    console.warn(fmt::format("the report leaves out {} of {}, for not being a step's row in JSON",
                             plural(run.damaged_lines, "line"), find_metrics(run.name)));
  }
  const std::string page = render_report(runs);
  if (const auto reason = make_folders(parent_folder(arguments.out)))
    throw InputError("cannot write {}: {}; give --out another folder", arguments.out, *reason);
  const TemporaryFile temporary(arguments.out);
  write_new_file(temporary.path(), page);
  rename_durably(temporary.path(), arguments.out);
  console.say(fmt::format("wrote {} ({})", arguments.out, format_bytes(std::ssize(page))));
}

}  // namespace

ExitStatus run_report(const ReportArguments& arguments, Session& session) {
  on_first_rank(session.world, [&] { write_report(arguments, session.console); });
  return ExitStatus::done;
}

}  // namespace anygrid
