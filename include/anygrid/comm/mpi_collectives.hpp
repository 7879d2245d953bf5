#pragma once

#include <memory>
#include <string>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/comm/communicator.hpp"

namespace anygrid {

/// Collectives on host memory. They advance while the caller computes, and while it waits for any
/// other group. `name` is for messages, such as "the data-parallel group". Not collective.
std::unique_ptr<Collectives> make_mpi_collectives(Communicator ranks, std::string name);

}  // namespace anygrid
