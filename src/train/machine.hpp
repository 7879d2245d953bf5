#pragma once

#include "anygrid/train/device.hpp"
#include "anygrid/train/job.hpp"

namespace anygrid {

/// This rank's device and groups.
struct Machine {
  Machine(const JobRequest& request, const Communicator& world)
      : device(choose_device(request.device, world)),
        grid(world, request.grid, dp_factors(request.config), *device.backend,
             device.ranks_share_gpu) {}

  Backend& backend() const { return *device.backend; }

  /// Lets a GPU choose its kernels for the config, and warns of any slower choice. In exact
  /// mode, also warns of any CPU that has other bits. Collective.
  void choose_kernels(const Config& config, Console& console) const;

  /// The different fingerprints of the ranks' back ends, sorted. Collective.
  std::string fingerprint() const;

  DeviceChoice device;
  Grid grid;
};

}  // namespace anygrid
