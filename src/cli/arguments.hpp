#pragma once

#include <functional>

#include "anygrid/cli/commands.hpp"

namespace anygrid {

using Command = std::function<ExitStatus(Session&)>;

/// What the command line asks for. That may be to print help, or to report its own mistakes.
Command parse_arguments(int count, const char* const* words);

}  // namespace anygrid
