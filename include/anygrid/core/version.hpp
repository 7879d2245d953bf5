#pragma once

#include <string_view>

namespace anygrid {

inline constexpr std::string_view kVersion = "0.1.0";

/// Identifies the sources, compiler and flags of this build. Equal ids give equal bits.
std::string_view build_id();

}  // namespace anygrid
