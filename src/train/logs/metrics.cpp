#include "anygrid/train/metrics.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "anygrid/data/files.hpp"
#include "core/files.hpp"
#include "core/json.hpp"

namespace anygrid {
namespace {

struct EarlierRows {
  /// Where the last whole row up to that of `last_step` ends, before its line break. A crash may
  /// have left half a row or zeros after it, and an editor may have dropped the line break.
  Index end = 0;
  std::optional<double> save_seconds;  ///< Also from a later row.
  Index skips = 0;                     ///< The skipped steps with which those rows end.
};

EarlierRows scan_rows(const std::string& path, Index last_step) {
  constexpr std::string_view kKey = "\"step\":";
  std::ifstream file(path, std::ios::binary);
  EarlierRows rows;
  Index start = 0;
  bool is_past = false;
  for (std::string line; std::getline(file, line); start += std::ssize(line) + 1) {
    if (line.find("\"save_seconds\":") != std::string::npos) {
      const Json row = Json::parse(line, nullptr, /*allow_exceptions=*/false);
      if (member(row, "save_seconds").is_number()) rows.save_seconds = row["save_seconds"];
    }
    const std::size_t key = line.find(kKey);
    const std::size_t brace = line.rfind('}');
    if (!line.starts_with('{') || key == std::string::npos || brace == std::string::npos) continue;
    is_past |= std::strtoll(line.c_str() + key + kKey.size(), nullptr, 10) > last_step;
    if (is_past) continue;
    // Half a row can end with the brace of a map or of a name.
    const bool has_inner = line.find('}') != brace || line.find('{', 1) != std::string::npos ||
                           line.find_first_not_of(" \r", brace + 1) != std::string::npos;
    if (has_inner && !Json::accept(line.substr(0, brace + 1))) continue;
    rows.end = start + static_cast<Index>(brace) + 1;
    rows.skips = line.find("\"skipped\": true") == std::string::npos ? 0 : rows.skips + 1;
  }
  // The file is cut at the result, so a failed read must not pass for its end.
  if (!file.eof() || file.bad()) throw_file_error("read", path, errno);
  return rows;
}

}  // namespace

MetricsFile::MetricsFile(std::string path, Index last_step) : path_(std::move(path)) {
  const auto [end, save_seconds, skips] =
      path_kind(path_) == PathKind::missing ? EarlierRows{} : scan_rows(path_, last_step);
  earlier_save_seconds_ = save_seconds;
  earlier_skips_ = skips;
  size_ = end == 0 ? 0 : end + 1;
  descriptor_ = Descriptor(path_, O_WRONLY | O_CREAT);
  if (!descriptor_.is_open() || ftruncate(descriptor_.number(), size_) != 0)
    throw_file_error("write", path_, errno);
  if (end > 0) write_at(descriptor_, path_, end, "\n");
}

void MetricsFile::append(const StepRecord& record) {
  const StepResult& result = record.result;
  OrderedJson row = {{"step", record.step},
                     {"loss", result.loss},
                     {"grad_norm", result.gradient_norm},
                     {"lr", result.rate},
                     {"consumed_samples", record.consumed_samples},
                     {"step_seconds", result.times.total},
                     {"tokens_per_second", record.tokens_per_second()}};
  if (std::isnan(result.loss)) row["tokens_per_second"] = nullptr;
  if (record.validation_loss) row["val_loss"] = *record.validation_loss;
  if (record.load_seconds) row["load_seconds"] = *record.load_seconds;
  if (result.z_loss) row["z_loss"] = *result.z_loss;
  if (result.experts) {
    row["balance_loss"] = result.experts->balance_loss;
    row["busiest_expert_share"] = result.experts->busiest_share;
  }
  if (result.skipped) row["skipped"] = true;
  row["consumed_tokens"] = record.consumed_tokens;
  row["stage"] = record.stage;
  row["train_steps"] = record.train_steps;
  row["time"] = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  for (const auto& [name, seconds] : {std::pair{"tp_seconds", result.times.tp},
                                      {"cp_seconds", result.times.cp},
                                      {"ep_seconds", result.times.ep},
                                      {"dp_seconds", result.times.dp},
                                      {"pipeline_seconds", result.times.pipeline}}) {
    row[name] = std::round(1e6 * seconds) / 1e6;
  }
  if (!record.grid.empty()) row["grid"] = record.grid;
  if (!record.computed_as.empty()) row["computed_as"] = record.computed_as;
  for (const auto& [name, loss] : record.validation_losses) row["val_losses"][name] = loss;
  for (const LayerNorms& layer : result.layers) {
    row["layer_grad_norms"][layer.name] = layer.gradient;
    row["layer_weight_norms"][layer.name] = layer.weights;
  }
  write_end(size_, json_line(row) + '\n');
  takes_stall_ = takes_save_time_ = true;
}

void MetricsFile::add_save_stall(double seconds) {
  if (std::exchange(takes_stall_, false)) add_field("save_stall_seconds", seconds);
}

void MetricsFile::add_save_time(double seconds) {
  if (std::exchange(takes_save_time_, false)) add_field("save_seconds", seconds);
}

// One write replaces the row's "}\n", so a kill leaves the row whole, with or without the field.
void MetricsFile::add_field(const char* name, double value) {
  write_end(size_ - 2, ", " + json_line({{name, value}}).substr(1) + '\n');
}

void MetricsFile::sync() const {
  if (fdatasync(descriptor_.number()) != 0 && errno != EINVAL)
    throw_file_error("write", path_, errno);
}

void MetricsFile::write_end(Index offset, const std::string& text) {
  // Space comes first, since half of a replaced end would cost the whole row. Where the file system
  // cannot reserve any, the write itself decides.
  if (offset < size_ &&
      fallocate(descriptor_.number(), FALLOC_FL_KEEP_SIZE, offset, std::ssize(text)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT)) {
    throw_file_error("write", path_, errno);
  }
  write_at(descriptor_, path_, offset, text);
  size_ = offset + std::ssize(text);
}

}  // namespace anygrid
