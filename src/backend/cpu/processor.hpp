#pragma once

#include <string>
#include <string_view>

namespace anygrid::cpu {

/// What the system says about its processors. Fields are empty where it does not say.
struct Processor {
  std::string name;
  std::string features;  ///< Separated by spaces.

  /// From the text of /proc/cpuinfo.
  static Processor parse(std::string_view cpuinfo);
  static Processor of_this_machine();

  /// Throws unless it has all of these features, which would otherwise end in SIGILL.
  void require(std::string_view needed) const;
};

}  // namespace anygrid::cpu
