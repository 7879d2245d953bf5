#include "slurm_time.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <optional>

namespace anygrid {
namespace {

// SLURM ends a job without a limit after a year.
constexpr double kSlurmUnlimitedSeconds = 364.0 * 24 * 3600;

long long positive_number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::max(0LL, std::strtoll(text, nullptr, 10));
}

/// In seconds since 1970; infinite if the job has no limit, and nothing if squeue does not answer.
std::optional<double> ask_squeue(long long job) {
  // The user's SQUEUE_PARTITION and its kin could hide the job.
  const std::string command = fmt::format(
      "unset $(env | grep -o '^SQUEUE_[A-Z_]*'); SLURM_TIME_FORMAT=%s timeout 20 squeue --noheader "
      "--jobs={} --format='%A %e' 2>/dev/null",
      job);
  // NOLINTNEXTLINE(bugprone-command-processor): only a number is put into the command.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::array<char, 128> line{};
  // The number of a job array's last task lists the whole array.
  while (output && std::fgets(line.data(), line.size(), output.get()) != nullptr) {
    char* rest = nullptr;
    if (std::strtoll(line.data(), &rest, 10) != job) continue;
    const auto end = static_cast<double>(std::strtoll(rest, nullptr, 10));
    return end > 0 ? end : INFINITY;
  }
  return std::nullopt;
}

}  // namespace

double seconds_left_in_slurm_job() {
  const long long job = positive_number_in("SLURM_JOB_ID");
  const auto given = static_cast<double>(positive_number_in("SLURM_JOB_END_TIME"));
  const auto now = [] { return static_cast<double>(std::time(nullptr)); };
  if (job == 0 && given == 0) return INFINITY;
  // The variable stays as it was when a job is extended.
  const std::optional<double> end = given > now() || job == 0 ? given : ask_squeue(job);
  if (!end || *end < now()) return NAN;
  return *end - now() > kSlurmUnlimitedSeconds ? INFINITY : *end - now();
}

}  // namespace anygrid
