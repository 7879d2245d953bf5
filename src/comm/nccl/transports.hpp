#pragma once

#include <memory>
#include <string>

#include "anygrid/comm/collectives.hpp"
#include "anygrid/comm/communicator.hpp"
#include "backend/cuda/runtime.hpp"
#include "gpu_collectives.hpp"

/// The two ways between GPUs. Neither ever sees an empty operation, and only NCCL takes a group of
/// one rank or a message to oneself. `compute` is the back end's stream.
namespace anygrid::cuda {

/// MPI through pinned host memory.
std::unique_ptr<Collectives> make_staged_collectives(Communicator ranks, std::string name,
                                                     cudaStream_t compute);

// In nccl_collectives.cpp, or in absent/nccl.cpp if NCCL was not found at build time.

/// Why this process cannot use NCCL; empty if it can.
std::string nccl_problem();

std::unique_ptr<Collectives> make_nccl_collectives(Communicator ranks, cudaStream_t compute,
                                                   GroupUse use);

}  // namespace anygrid::cuda
