#pragma once

namespace anygrid {

/// MPI_Init_thread, with the settings that this MPI needs under this launcher. Throws if the
/// launcher started lone processes in place of one job, or if MPI has no full support for threads.
void start_mpi();

}  // namespace anygrid
