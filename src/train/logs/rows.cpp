#include "rows.hpp"

#include <cerrno>
#include <cmath>
#include <fstream>

#include "anygrid/core/error.hpp"
#include "anygrid/data/files.hpp"
#include "core/files.hpp"

namespace anygrid {

double MetricsRow::number(const std::string& name) const {
  const Json& value = member(fields, name);
  return value.is_number() ? value.get<double>() : NAN;
}

std::string MetricsRow::text(const std::string& name) const {
  const Json& value = member(fields, name);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string find_metrics(const std::string& run) {
  std::string path = path_kind(run) == PathKind::folder ? metrics_path(run) : run;
  if (path_kind(path) == PathKind::file) return path;
  throw InputError("there is no file {}; name a run's folder, which is its checkpoints_path", path);
}

Index for_each_row(const std::string& path, const std::function<void(const MetricsRow&)>& visit,
                   Range bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw_unreachable("read", path, errno);
  Index at = 0;
  Index damaged = 0;
  std::string line;
  if (bytes.begin > 0 && std::getline(file.seekg(bytes.begin - 1), line))
    at = bytes.begin + std::ssize(line);
  for (; at < bytes.end && std::getline(file, line); at += std::ssize(line) + 1) {
    MetricsRow row{.fields = Json::parse(line, nullptr, /*allow_exceptions=*/false)};
    const double step = row.number("step");
    if (!(step >= 0 && step <= 0x1p53)) {
      if (!file.eof() && line.find_first_not_of(" \t\r") != std::string::npos) ++damaged;
      continue;
    }
    row.step = static_cast<Index>(step);
    visit(row);
  }
  if (file.bad()) throw_file_error("read", path, errno);
  return damaged;
}

}  // namespace anygrid
