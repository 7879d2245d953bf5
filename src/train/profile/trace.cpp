#include "trace.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <cmath>

#include "anygrid/core/text.hpp"
#include "core/files.hpp"
#include "job_totals.hpp"

namespace anygrid::profile {
namespace {

constexpr std::array kCategories = {"operation", "host",     "TP",        "CP",   "EP",
                                    "DP",        "pipeline", "all ranks", "pass", "step"};

/// This rank's items of `traceEvents`.
std::string format_events(const Recorder& recorder, const ClockMap& to_shared, const Grid& grid) {
  const int process = grid.world().rank() + 1;  // To Perfetto, process 0 is the idle task.
  std::string text =
      fmt::format(R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})", process,
                  json_quote(describe_rank(grid)));
  // Whole nanoseconds, so that rounding never lets a span outlast the one around it.
  const auto nanoseconds = [&](double own) { return std::round(1e9 * to_shared(own)); };
  for (const Interval& interval : recorder.intervals()) {
    const Label& label = *interval.label;
    const double begin = nanoseconds(interval.begin);
    text += fmt::format(
        ",\n"
        R"({{"ph":"X","pid":{0},"tid":{0},"ts":{1:.3f},"dur":{2:.3f},"cat":"{3}","name":{4}{5}}})",
        process, begin / 1e3, (nanoseconds(interval.end) - begin) / 1e3,
        kCategories[static_cast<std::size_t>(label.kind)], json_quote(interval.title()),
        label.shape.empty() ? ""
                            : fmt::format(R"(,"args":{{"shape":{}}})", json_quote(label.shape)));
  }
  return text;
}

/// A rank sends only once it is asked, so that thousands do not fill rank 0's memory at once.
void offer_events(const std::string& events, const Communicator& world) {
  std::array<std::uint64_t, 1> size{};
  const Message asked{0, view_of(size)};
  world.exchange({}, {&asked, 1});
  size[0] = events.size();
  const std::array answer = {asked, Message{0, view_of(events)}};
  world.exchange(answer, {});
}

std::string fetch_events(int rank, const Communicator& world) {
  const std::array<std::uint64_t, 1> nothing{};
  std::array<std::uint64_t, 1> size{};
  const Message question{rank, view_of(nothing)};
  const Message answer{rank, view_of(size)};
  world.exchange({&question, 1}, {&answer, 1});
  std::string events(size[0], '\0');
  const Message message{rank, view_of(events)};
  world.exchange({}, {&message, 1});
  return events;
}

/// After a failure it writes no more but throws nothing, so that every rank still gets its turn.
class TraceFile {
 public:
  explicit TraceFile(const std::string& path)
      : path_(path), temporary_(path), file_(temporary_.path(), O_WRONLY | O_CREAT | O_EXCL) {
    attempt([&] {
      if (!file_.is_open()) throw_file_error("create", path_, errno);
    });
  }

  void append(std::string_view text) {
    attempt([&] { write_at(file_, path_, bytes_, text); });
    bytes_ += std::ssize(text);
  }

  /// Returns the first failure, if there was one.
  std::string publish() {
    attempt([&] {
      sync_file(file_, path_);
      if (!file_.close()) throw_file_error("write", path_, errno);
      rename_durably(temporary_.path(), path_);
    });
    return failure_;
  }

 private:
  template <typename Action>
  void attempt(const Action& action) {
    try {
      if (failure_.empty()) action();
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  std::string path_;
  TemporaryFile temporary_;
  Descriptor file_;
  Index bytes_ = 0;
  std::string failure_;
};

}  // namespace

Allowance allowance_at(GridShape grid, GridPoint point, int cp) {
  constexpr Index kSteps = 100'000;
  constexpr Index kPasses = 400'000;
  constexpr Index kOthers = 1'000'000;
  constexpr Index kMostOfOneRank = 250'000;
  constexpr int kRanksInDetail = 64;
  // Whole replicas, so that TP's, CP's and the pipeline's waits can be followed to their cause.
  const int shards = cp * std::clamp(kRanksInDetail / (grid.tp * cp * grid.pp), 1, grid.dp / cp);
  const Index others = std::min(kOthers / (grid.tp * shards * grid.pp), kMostOfOneRank);
  return {ceil_div(kSteps, grid.ranks()), std::min(kPasses / grid.ranks(), kMostOfOneRank),
          point.dp < shards ? others : 0};
}

std::string write_trace(const std::string& path, const Recorder& recorder,
                        const ClockMap& to_shared, const Grid& grid) {
  const Communicator& world = grid.world();
  const std::string own = format_events(recorder, to_shared, grid);
  if (world.rank() != 0) {
    offer_events(",\n" + own, world);
    return "";
  }
  TraceFile file(path);
  file.append("{\"traceEvents\":[\n");
  file.append(own);
  for (int rank = 1; rank < world.size(); ++rank) file.append(fetch_events(rank, world));
  file.append("\n]}\n");
  return file.publish();
}

}  // namespace anygrid::profile
