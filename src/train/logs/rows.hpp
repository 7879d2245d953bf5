#pragma once

#include <functional>
#include <string>

#include "core/json.hpp"

/// Reading metrics.jsonl, also while a job writes it.
namespace anygrid {

/// One step's row.
struct MetricsRow {
  Index step = 0;
  Json fields;

  /// NaN if the field is missing or null.
  double number(const std::string& name) const;

  /// Empty if it is missing.
  std::string text(const std::string& name) const;

  bool is_skipped() const { return member(fields, "skipped") == true; }

  /// The first release marked only a restart, and only by its load.
  bool begins_job() const {
    return fields.contains("computed_as") || fields.contains("load_seconds");
  }
};

inline std::string metrics_path(const std::string& folder) {
  return folder + "/metrics.jsonl";
}

/// A run's folder stands for its metrics.jsonl, and a file for itself. Throws InputError if there
/// is neither.
std::string find_metrics(const std::string& run);

/// Visits the whole rows that begin within `bytes` of the file. Returns how many lines it passed
/// over, other than blank ones and an unfinished last one.
Index for_each_row(const std::string& path, const std::function<void(const MetricsRow&)>& visit,
                   Range bytes = {0, std::numeric_limits<Index>::max()});

}  // namespace anygrid
