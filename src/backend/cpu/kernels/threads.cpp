#include "threads.hpp"

#include <ctime>

namespace anygrid::cpu {
namespace {

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// While it lives, this thread takes subnormal numbers for zero. Small probabilities and decaying
/// moments produce them, and on some processors each costs a hundred cycles.
class FlushSubnormals {
 public:
  FlushSubnormals() { set_mode(saved_ | kFlush); }
  ~FlushSubnormals() { set_mode(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr unsigned kFlush = 0x8040;
  static unsigned mode() { return _mm_getcsr(); }
  static void set_mode(unsigned mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr unsigned kFlush = 1U << 24U;
  static unsigned mode() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(std::uint64_t mode) {
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  }
#else
  static constexpr unsigned kFlush = 0;
  static unsigned mode() { return 0; }
  static void set_mode(unsigned) {}
#endif

  unsigned saved_ = mode();
};

}  // namespace

void run_tasks(const Team& team, Index count, Index work, TaskFunction call, const void* task) {
  const bool is_large = count > 1 && useful_threads(team, work) > 1;
  const double began = is_large ? seconds_on(CLOCK_MONOTONIC) : 0;
  if (!is_large || !team.throttle.allows_threads(began)) {
    const FlushSubnormals flush;
    for (Index index = 0; index < count; ++index) call(task, index, team.own.as<float>());
    return;
  }
  double busy = 0;
  Index next = 0;
  // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
#pragma omp parallel for num_threads(team.threads) schedule(static) reduction(+ : busy)
  for (int thread = 0; thread < team.threads; ++thread) {
    const FlushSubnormals flush;
    const double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    const auto take = [&] { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); };
    for (Index index = take(); index < count; index = take())
      call(task, index, team.own.row<float>(thread));
    busy += seconds_on(CLOCK_THREAD_CPUTIME_ID) - start;
  }
  team.throttle.record(began, seconds_on(CLOCK_MONOTONIC), busy);
}

}  // namespace anygrid::cpu
