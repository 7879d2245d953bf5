#pragma once

namespace anygrid {

/// Infinite outside SLURM or without a limit, and NaN if it cannot be found out.
double seconds_left_in_slurm_job();

}  // namespace anygrid
