#pragma once

#include <vector>

#include "anygrid/comm/collectives.hpp"

namespace anygrid {

/// The messages of the next exchange. It keeps its memory from one to the next.
struct MessageList {
  /// Starts them, and leaves the list empty.
  Pending exchange(Collectives& group) {
    Pending pending = group.exchange(sends, receives);
    sends.clear();
    receives.clear();
    return pending;
  }

  std::vector<Message> sends;
  std::vector<Message> receives;
};

}  // namespace anygrid
