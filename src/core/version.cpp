#include "anygrid/core/version.hpp"

namespace anygrid {

std::string_view build_id() {
  return ANYGRID_BUILD_ID;
}

}  // namespace anygrid
