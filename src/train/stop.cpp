#include "anygrid/train/stop.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/text.hpp"
#include "slurm_time.hpp"

namespace anygrid {
namespace {

// Starting and ending the processes takes time that the ranks cannot see. Under SLURM the job
// script must also get to requeue the job.
constexpr double kExitSeconds = 1;
constexpr double kSlurmExitSeconds = 10;

// A handler can reach nothing but a global.
std::atomic<int> caught_signal = 0;
std::atomic<int> caught_terms = 0;

constexpr std::array<std::pair<int, const char*>, 5> kStopSignals = {{{SIGUSR1, "SIGUSR1"},
                                                                      {SIGUSR2, "SIGUSR2"},
                                                                      {SIGTERM, "SIGTERM"},
                                                                      {SIGINT, "SIGINT"},
                                                                      {SIGHUP, "SIGHUP"}}};

const char* name_of_signal(int number) {
  return std::ranges::find(kStopSignals, number, &std::pair<int, const char*>::first)->second;
}

void note_signal(int number) {
  caught_signal = number;
  if (number == SIGTERM) ++caught_terms;
}

/// Why one rank wants to stop, as a number whose maximum over ranks picks the reason that counts.
struct Vote {
  StopReason reason = StopReason::none;
  int rank = 0;
  int signal = 0;

  Index packed() const { return static_cast<Index>(reason) << 40 | Index{rank} << 8 | signal; }

  static Vote unpack(Index bits) {
    return {static_cast<StopReason>(bits >> 40), static_cast<int>(bits >> 8 & 0x7fffffff),
            static_cast<int>(bits & 0xff)};
  }
};

}  // namespace

void catch_stop_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  if (caught_signal == SIGINT) return;  // The next one is the second.
  sigset_t all;
  sigemptyset(&all);
  for (const auto& [number, name] : kStopSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // As under nohup, or in the background of a script.
    if (action.sa_handler == SIG_IGN && (number == SIGINT || number == SIGHUP)) continue;
    action.sa_handler = note_signal;
    action.sa_flags = static_cast<int>(number == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
    sigaction(number, &action, nullptr);
    sigaddset(&all, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &all, nullptr);  // anygrid-requeue blocks TERM for the launcher.
}

StopWatcher::StopWatcher(const GeneralConfig& config, const Communicator& world,
                         Stopwatch since_launch)
    : world_(world),
      since_launch_(since_launch),
      kill_switch_(config.kill_switch_path),
      limit_(config.time_limit_seconds) {
  catch_stop_signals();
  double left = world.rank() == 0 ? seconds_left_in_slurm_job() : 0;
  world.broadcast(std::span(&left, 1));
  const double slurm_limit = since_launch_.seconds() + left;
  if (slurm_limit < limit_.value_or(INFINITY)) {
    limit_ = slurm_limit;
    limit_from_slurm_ = true;
  }
  if (std::isnan(left) && !limit_) {
    warning_ =
        "cannot tell when this SLURM job ends, from SLURM_JOB_END_TIME or from squeue, so it may "
        "be killed between two checkpoints. Set general.time_limit_seconds.";
  }
}

Stop StopWatcher::check(double longest_step_seconds, double save_seconds) const {
  Vote vote{StopReason::none, world_.rank(), caught_signal};
  if (limit_) {
    const double needed = longest_step_seconds + 2 * save_seconds + exit_seconds();
    if (since_launch_.seconds() + needed >= *limit_) vote.reason = StopReason::time_limit;
  }
  if (vote.signal != 0) vote.reason = StopReason::signal;
  if (world_.rank() == 0 && !kill_switch_.empty() && access(kill_switch_.c_str(), F_OK) == 0) {
    vote.reason = StopReason::kill_switch;
  }

  vote = Vote::unpack(world_.reduced(vote.packed(), Reduce::max));
  switch (vote.reason) {
    case StopReason::time_limit:
      return {vote.reason, fmt::format("the time limit ({}) is near", describe_time_limit())};
    case StopReason::signal:
      return {vote.reason,
              fmt::format("rank {} received {}", vote.rank, name_of_signal(vote.signal))};
    case StopReason::kill_switch:
      return {vote.reason, fmt::format("the kill switch {} exists", shell_quote(kill_switch_))};
    case StopReason::none:
      break;
  }
  return {};
}

double StopWatcher::exit_seconds() const {
  return std::min(limit_from_slurm_ ? kSlurmExitSeconds : kExitSeconds,
                  limit_.value_or(INFINITY) / 8);
}

double StopWatcher::bounded_guess(double save_seconds) const {
  return std::min(save_seconds, (limit_.value_or(INFINITY) / 4 - exit_seconds()) / 2);
}

void StopWatcher::linger(const std::function<bool()>& is_busy) const {
  const int terms = caught_terms;
  while (true) {
    const bool is_late = since_launch_.seconds() + exit_seconds() >= limit_.value_or(INFINITY);
    std::array<Index, 2> votes{is_busy() ? 1 : 0, is_late || caught_terms > terms ? 1 : 0};
    world_.all_reduce(votes, Reduce::max);
    if (votes[0] == 0 || votes[1] > 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::string StopWatcher::describe_time_limit() const {
  if (!limit_) return "";
  return fmt::format("{}, from {}", format_duration(*limit_),
                     limit_from_slurm_ ? "SLURM" : "general.time_limit_seconds");
}

}  // namespace anygrid
