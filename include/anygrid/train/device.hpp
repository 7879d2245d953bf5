#pragma once

#include <memory>
#include <string>
#include <string_view>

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

}  // namespace anygrid
