#include "start_mpi.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "anygrid/core/error.hpp"
#include "backoff.hpp"

namespace anygrid {
namespace {

bool is_set(const char* variable) {
  return std::getenv(variable) != nullptr;
}

long number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

/// Changes to the environment that last only while MPI starts, so that no child inherits them.
class StartSettings {
 public:
  StartSettings() = default;
  StartSettings(const StartSettings&) = delete;
  StartSettings& operator=(const StartSettings&) = delete;
  ~StartSettings() {
    for (const char* variable : made_) unsetenv(variable);
    for (const auto& [variable, value] : hidden_) setenv(variable.c_str(), value.c_str(), 1);
  }

  /// Unless the user has.
  void set(const char* variable, const char* value) {
    if (is_set(variable)) return;
    setenv(variable, value, 0);
    made_.push_back(variable);
  }

  void hide(const char* variable) {
    const char* value = std::getenv(variable);
    if (value != nullptr) hidden_.emplace_back(variable, value);
    unsetenv(variable);
  }

  void hide_all_with(std::string_view prefix) {
    std::vector<std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (text.starts_with(prefix)) variables.emplace_back(text.substr(0, text.find('=')));
    }
    for (const std::string& variable : variables) hide(variable.c_str());
  }

 private:
  std::vector<const char*> made_;
  std::vector<std::pair<std::string, std::string>> hidden_;
};

struct Launcher {
  const char* mark;  ///< A variable that only this launcher sets.
  const char* size;
  const char* rank;
  const char* name;
  const char* remedy;
};

#ifdef OPEN_MPI
constexpr const char* kUseOwnMpirun = "Use the mpirun of the Open MPI that anygrid was built with";
constexpr const char* kUseOwnPlugin = "Use srun --mpi=pmix, or mpirun in place of srun";
#else
constexpr const char* kUseOwnMpirun =
    "Use the mpirun of the MPI that anygrid was built with, which is MPICH or derives from it";
constexpr const char* kUseOwnPlugin =
    "Use srun --mpi=pmi2, srun --mpi=pmix or srun --mpi=cray_shasta, whichever this MPI was built "
    "for, or mpirun in place of srun";
#endif

// The innermost comes first: under SLURM, mpirun's daemons are themselves tasks of an srun.
constexpr std::array kLaunchers = {
    Launcher{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "mpirun",
             kUseOwnMpirun},
    Launcher{"TORCHELASTIC_RUN_ID", "WORLD_SIZE", "RANK", "torchrun", kUseOwnMpirun},
    Launcher{"MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "mpiexec", kUseOwnMpirun},
    Launcher{"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun", kUseOwnPlugin},
    Launcher{"PMI_SIZE", "PMI_SIZE", "PMI_RANK", "the launcher", kUseOwnMpirun}};

const Launcher* innermost_launcher() {
  return std::find_if(kLaunchers.begin(), kLaunchers.end(),
                      [](const Launcher& known) { return is_set(known.mark); });
}

/// Whether this process, or a script around it, is the task that `srun --pty` started, as opposed
/// to a command that was typed in that task's shell.
bool is_slurm_task() {
  const auto task = static_cast<pid_t>(number_in("SLURM_TASK_PID"));
  if (task <= 0) return false;
  // The task that has the terminal leads a session. One of an srun typed there inherits only the
  // variables.
  const pid_t session = getsid(task);
  if (task == getpid() || (session >= 0 && session != task)) return true;
  // An interactive shell gives each command a process group, except in $(...), where it has them
  // ignore SIGTSTP. The group is 0 if it was made outside this process's container.
  struct sigaction suspension{};
  sigaction(SIGTSTP, nullptr, &suspension);
  return (getpgrp() == task || getpgrp() == 0) && suspension.sa_handler != SIG_IGN;
}

/// Such a command inherits the variables of a step whose other tasks never run it.
bool is_typed_in_slurm_shell() {
  const Launcher* launcher = innermost_launcher();
  const bool has_own_launcher =
      (launcher != kLaunchers.end() && launcher->name != std::string_view("srun")) ||
      is_set("PALS_RANKID") || is_set("FLUX_JOB_ID");
  return is_set("SLURM_PTY_PORT") && number_in("SLURM_PROCID") == 0 && !has_own_launcher &&
         !is_slurm_task();
}

/// Call it in a process that is the only rank of its job.
void refuse_lone_ranks() {
  const Launcher* launcher = innermost_launcher();
  if (launcher == kLaunchers.end() || number_in(launcher->size) <= 1) return;
  if (number_in(launcher->rank) > 0) {
    // The first process speaks for all, and needs time before the launcher ends it.
    nap(1);
    std::_Exit(static_cast<int>(ExitStatus::bad_input));
  }
  throw InputError(
      "{} started {} lone ranks in place of one job ({}={}, but MPI does not connect them), and "
      "each would do all the work. {}.",
      launcher->name, number_in(launcher->size), launcher->size, number_in(launcher->size),
      launcher->remedy);
}

#ifdef OPEN_MPI

/// Whether a launcher offers to connect this process to others.
bool has_process_manager() {
  return is_set("OMPI_COMM_WORLD_SIZE") || is_set("PMIX_RANK") || is_set("PMI_RANK") ||
         is_set("ALPS_APP_PE") || is_set("FLUX_JOB_ID");
}

/// OMPIO prepares a shared file pointer for every open file, and we use none. It costs a lock file
/// for each rank beside the checkpoint, or a semaphore that a killed job can leave locked. OMPIO
/// insists on one such component, so it gets one that declines. These settings stay, since OMPIO
/// reads them when it opens its first file.
void decline_shared_file_pointers(bool has_session_folder) {
  const std::string component = has_session_folder ? "sm" : "lockedfile";
  if (is_set("OMPI_MCA_sharedfp")) return;
  setenv("OMPI_MCA_sharedfp", component.c_str(), 0);
  setenv(fmt::format("OMPI_MCA_sharedfp_{}_priority", component).c_str(), "-1", 0);
}

void prepare_start(StartSettings& settings) {
  decline_shared_file_pointers(has_process_manager());
  // Open MPI yields by itself only where it knows that ranks outnumber cores.
  settings.set("OMPI_MCA_mpi_yield_when_idle", "1");
  // A single rank needs no daemon, no ssh and no network.
  settings.set("OMPI_MCA_ess_singleton_isolated", "1");
  if (!has_process_manager()) {
    refuse_lone_ranks();
    settings.set("OMPI_MCA_pml", "ob1");
    settings.set("OMPI_MCA_btl", "self");
    // Lone processes would share one session folder, which each removes as it leaves.
    settings.set("OMPI_MCA_orte_create_session_dirs", "0");
    // Open MPI would insist on PMIx even for the only task of an srun.
    settings.hide("SLURM_NODELIST");
    settings.hide("SLURM_STEP_ID");
  }
}

#else

/// MPICH itself needs no settings; these are for Cray's.
void prepare_start(StartSettings& settings) {
  // Some versions grant threads only on this request.
  settings.set("MPICH_MAX_THREAD_SAFETY", "multiple");
  // Sites set it for all jobs, and MPI_Init then aborts a program without Cray's GPU transport.
  // We hand MPI nothing but host memory.
  settings.hide("MPICH_GPU_SUPPORT_ENABLED");
}

#endif

}  // namespace

void start_mpi() {
  StartSettings settings;
  if (is_typed_in_slurm_shell()) {
    for (const char* prefix : {"SLURM_", "PMI_", "PMIX_"}) settings.hide_all_with(prefix);
  }
  prepare_start(settings);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == 1) refuse_lone_ranks();
  if (provided < MPI_THREAD_MULTIPLE) {
    throw RunError("this MPI library lacks MPI_THREAD_MULTIPLE. Build with one that has it.");
  }
}

}  // namespace anygrid
