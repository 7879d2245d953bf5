#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "anygrid/backend/backend.hpp"

namespace anygrid {

class Communicator;

struct DeviceChoice {
  std::unique_ptr<Backend> backend;
  int threads = 1;               ///< This rank's share of its node's cores.
  bool ranks_share_gpu = false;  ///< Anywhere in the job; the same on all ranks.
  std::string explanation;       ///< What was chosen and why, in one line.
  std::string warning;           ///< If the launch leaves hardware unused; the same on all ranks.
};

/// Gives all ranks the same kind of device. `requested` is auto, cpu or cuda. Collective.
DeviceChoice choose_device(std::string_view requested, const Communicator& world);

/// Each rank in turn takes the least used of the GPUs that it sees, which are known by their UUIDs.
/// Returns each rank's index into its own list.
std::vector<int> assign_gpus(const std::vector<std::vector<std::string>>& visible_by_rank);

}  // namespace anygrid
