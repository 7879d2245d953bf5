#pragma once

#include "start_rules.hpp"

/// What a new run may start from.
namespace anygrid {

struct StartSource {
  std::string key;
  std::string path;
  Purpose purpose;
};

/// Those that are given, in order of precedence.
std::vector<StartSource> sources_of(const Config& config, const std::string& resume);

/// The absolute path with links resolved, then as it is written. A source is remembered by both,
/// since its links may be gone or lead elsewhere by the time the job is requeued.
std::vector<std::string> spellings_of(const std::string& path);

bool is_same_path(const std::string& a, const std::string& b);

/// Throws InputError if the job would write among another program's checkpoints.
void refuse_foreign_folder(const Config& config, const std::string& resume);

/// For an exact job whose config has no exact_max_cp: that of the run that it continues, or else
/// the config's context_parallel_size. It reads one header.
int default_exact_max_cp(const Config& config, const std::string& resume);

/// The start that a Hugging Face model or a nanotron checkpoint gives a job.
Start foreign_start(const Config& config, const StartRequest& request, const StartSource& source,
                    Findings& findings);

}  // namespace anygrid
