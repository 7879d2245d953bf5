#pragma once

#include "anygrid/comm/communicator.hpp"

namespace anygrid::test {

/// All ranks of this test program. MPI starts at the first call, and ends with the program.
const Communicator& world();

}  // namespace anygrid::test
