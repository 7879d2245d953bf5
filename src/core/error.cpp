#include "anygrid/core/error.hpp"

namespace anygrid {

void throw_internal_error(const char* rule, const std::source_location& where) {
  throw RunError("internal error at {}:{}: expected that {}. Please report this.",
                 where.file_name(), where.line(), rule);
}

}  // namespace anygrid
