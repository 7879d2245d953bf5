#pragma once

#include <string>
#include <vector>

#include "anygrid/core/error.hpp"

namespace anygrid {

/// What checking a job turned up. Checks add to it instead of throwing, so that the user hears of
/// every problem at once.
struct Findings {
  std::vector<std::string> problems;  ///< The job cannot run.
  std::vector<std::string> warnings;  ///< It runs, but perhaps not as intended.
  std::vector<std::string> notes;     ///< Assumptions and changes worth a line in the log.

  /// Runs `check`, recording bad input as a problem. Returns whether it passed.
  template <typename Check>
  bool attempt(const Check& check) {
    try {
      check();
      return true;
    } catch (const Error& error) {
      if (error.status() != ExitStatus::bad_input) throw;
      problems.emplace_back(error.what());
      return false;
    }
  }

  /// Throws one InputError that lists all problems, if there are any.
  void throw_problems() const;
};

}  // namespace anygrid
