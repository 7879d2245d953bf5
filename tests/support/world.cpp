#include "support/world.hpp"

namespace anygrid::test {

const Communicator& world() {
  static const MpiRuntime runtime;
  // A case that fails on one rank leaves the others waiting.
  if (runtime.world().stall_timeout() == 0) runtime.world().set_stall_timeout(120);
  return runtime.world();
}

}  // namespace anygrid::test
