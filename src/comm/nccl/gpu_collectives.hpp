#pragma once

#include <memory>
#include <string>

#include "anygrid/backend/backend.hpp"
#include "anygrid/comm/collectives.hpp"
#include "anygrid/comm/communicator.hpp"
#include "comm/group_use.hpp"

namespace anygrid {

/// Collectives on the memory of a CUDA back end, which must outlive them: NCCL, or MPI through
/// pinned host memory if `ranks_share_gpu`, on which all ranks must agree.
///
/// Collective over `ranks`, and blocking, so ranks must make their groups in one global order.
/// The ranks of a pair or of an all-to-all group are connected at once. In any other group, the
/// first message between two ranks blocks until both have started it.
std::unique_ptr<Collectives> make_gpu_collectives(Communicator ranks, std::string name,
                                                  Backend& backend, bool ranks_share_gpu,
                                                  GroupUse use);

/// With different caps, NCCL's kernels would wait for blocks that their peers never start, and
/// products would differ from rank to rank. Collective.
void expect_one_block_cap(const Communicator& world);

}  // namespace anygrid
