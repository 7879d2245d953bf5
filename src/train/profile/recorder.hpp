#pragma once

#include <deque>
#include <map>
#include <vector>

#include "backend/timeline.hpp"

namespace anygrid::profile {

enum class Kind {
  operation,  ///< Of the back end, in its own memory.
  host,       ///< This rank's other work, such as reading samples.
  tp,
  cp,
  ep,
  dp,
  pipeline,
  all_ranks,  ///< The host waits for the whole job.
  pass,       ///< This and `step` only frame the others.
  step
};

/// Spans with equal labels share a row of the table.
struct Label {
  Kind kind = Kind::host;
  std::string name;
  std::string shape;
  auto operator<=>(const Label&) const = default;
};

/// What an operation has to do at least.
struct Cost {
  double flops = 0;
  Index bytes = 0;
};

struct Total {
  double calls = 0;
  double seconds = 0;  ///< Without the spans inside, so that all totals add up to the steps.
  double flops = 0;
  double bytes = 0;

  Total& operator+=(const Total& other);
};

using Totals = std::map<Label, Total>;

inline constexpr Index kNoNumber = -1;

/// A span as the trace shows it, in seconds of Recorder::clock().
struct Interval {
  const Label* label = nullptr;
  Index number = kNoNumber;  ///< Of a step, or of a pass's round.
  double begin = 0;
  double end = 0;

  /// Such as "matmul" or "step 4".
  std::string title() const;
};

/// How many more intervals a rank may keep. The totals count every span all the same.
struct Allowance {
  Index steps = 0;
  Index passes = 0;
  Index others = 0;
};

/// Times the nested spans of one rank's steps, from one thread. Nothing in a step waits for the
/// device.
class Recorder {
 public:
  Recorder(const Backend& backend, Allowance allowance)
      : timeline_(make_timeline(backend, clock_)), allowance_(allowance) {}

  /// These two wait for the device.
  void begin_step(Index step);
  void end_step();

  /// Forgets a step that was begun but not taken. No other may follow.
  void cancel_step();

  /// Whether a step is being recorded; begin() and end() are for that time.
  bool is_on() const { return is_on_; }
  void begin(Label label, Cost cost, Index number);
  void end();

  const Stopwatch& clock() const { return clock_; }
  const Totals& totals() const { return totals_; }

  /// In the order in which they began.
  const std::deque<Interval>& intervals() const { return intervals_; }
  Index intervals_left_out() const { return left_out_; }

 private:
  /// The beginning of a span or, without a row, the end of the innermost one.
  struct Mark {
    Totals::value_type* row = nullptr;
    Cost cost;
    Index number = kNoNumber;
  };

  struct OpenSpan {
    Mark mark;
    double begin = 0;
    double inner_seconds = 0;
    Interval* interval = nullptr;
  };

  void add(const Mark& mark);
  void resolve_oldest();
  Interval* keep(const Interval& interval);

  Stopwatch clock_;
  std::unique_ptr<Timeline> timeline_;
  Allowance allowance_;
  bool is_on_ = false;
  std::deque<Mark> marks_;  ///< Those that the timeline still holds.
  std::vector<OpenSpan> open_;
  Totals totals_;
  std::deque<Interval> intervals_;
  Index left_out_ = 0;
};

/// Times its own life, if there is a recorder and it is on.
class [[nodiscard]] Span {
 public:
  Span() = default;
  Span(Recorder* recorder, Label label, Cost cost = {}, Index number = kNoNumber);
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() noexcept(false);

 private:
  Recorder* recorder_ = nullptr;
};

}  // namespace anygrid::profile
