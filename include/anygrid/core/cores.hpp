#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <vector>

/// How the ranks of one node divide its cores.
namespace anygrid {

/// Physical cores, each under the number of its first hardware thread. A second thread on a core
/// only competes for the same arithmetic units.
using CoreSet = std::bitset<4096>;

/// Where this process may run.
CoreSet own_cores();

/// Where its parent may, which under mpirun is all that the job was given.
CoreSet launcher_cores();

/// The folders of the control groups whose limits bind this process, innermost first. `root` is
/// where /proc and /sys are found.
std::vector<std::string> control_groups(const std::string& controller, const std::string& root);

/// The cores' worth of time that those groups allow, if they set a limit.
std::optional<double> cpu_quota(const std::string& root = "");

/// A rank gets an equal part of each core that it may use, and at least one thread.
int share_of_cores(const std::vector<CoreSet>& cores_by_rank, int rank,
                   std::optional<double> quota);

/// OMP_NUM_THREADS, if it is set. Throws InputError if it is no thread count.
std::optional<int> threads_asked_for();

}  // namespace anygrid
