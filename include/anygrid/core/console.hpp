#pragma once

#include <string>
#include <string_view>

#include "anygrid/core/findings.hpp"
#include "anygrid/core/range.hpp"
#include "anygrid/core/stopwatch.hpp"

namespace anygrid {

/// What the user sees. Every rank has one, and only rank 0's speaks.
class Console {
 public:
  explicit Console(bool speaks);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  /// A line on standard output.
  void say(std::string_view line);

  /// A line on standard error.
  void warn(std::string_view line);

  /// Prints the notes and warnings, and forgets them.
  void report(Findings& findings);

  /// Whether a person is watching, as opposed to a batch log.
  bool is_terminal() const { return columns_ > 0; }

  /// On a terminal, redraws a bar below the other output. In a log, does nothing.
  void show_progress(double fraction, std::string_view text);
  void clear_progress();

 private:
  bool speaks_;
  int columns_;  ///< 0 without a terminal.
  std::string bar_;
  Stopwatch since_drawn_;
};

}  // namespace anygrid
