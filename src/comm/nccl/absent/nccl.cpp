#include "../transports.hpp"

namespace anygrid::cuda {

std::string nccl_problem() {
  return "this build has no NCCL: build again with NCCL_HOME set";
}

std::unique_ptr<Collectives> make_nccl_collectives(Communicator /*ranks*/, cudaStream_t /*compute*/,
                                                   GroupUse /*use*/) {
  throw RunError("{}.", nccl_problem());
}

}  // namespace anygrid::cuda
