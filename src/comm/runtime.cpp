#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "anygrid/comm/communicator.hpp"
#include "job_state.hpp"
#include "process_end.hpp"
#include "start_mpi.hpp"

namespace anygrid {
namespace {

std::atomic<bool> skips_exit_handlers = false;

}  // namespace

MpiRuntime::MpiRuntime() {
  start_mpi();
  job_ = std::make_unique<JobState>();
  MPI_Comm all = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &all);
  world_.reset(new Communicator(all, "the whole job", *job_));
}

MpiRuntime::~MpiRuntime() {
  if (std::uncaught_exceptions() > 0) return;
  world_->barrier();  // Unlike MPI_Finalize, this wait has the stall timeout.
  world_.reset();
  job_.reset();
  MPI_Finalize();
}

void skip_exit_handlers() {
  skips_exit_handlers = true;
}

void end_process(ExitStatus status) {
  if (!skips_exit_handlers) std::exit(static_cast<int>(status));
  std::fflush(nullptr);
  std::_Exit(static_cast<int>(status));
}

std::string host_name() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) return "an unnamed host";
  return name.data();
}

}  // namespace anygrid
