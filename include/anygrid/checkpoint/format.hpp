#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "anygrid/core/error.hpp"
#include "anygrid/layout/state.hpp"

/// What a checkpoint file holds; docs/checkpoint-format.md describes how it is stored.
namespace anygrid {

inline constexpr Index kFormatVersion = 1;

/// Of a model with experts, whose config a reader of version 1 would take for damaged.
inline constexpr Index kExpertsFormatVersion = 2;

/// A file's contents are wrong, as opposed to out of reach or of a later version. Only this error
/// lets a job fall back on an older checkpoint.
class DamageError : public Error {
 public:
  explicit DamageError(const std::string& message) : Error(ExitStatus::failure, message) {}
  DamageError(const std::string& path, const std::string& reason)
      : DamageError(path + " is damaged: " + reason) {}
};

/// How far a run has come.
struct Progress {
  Index step = 0;
  Index consumed_samples = 0;
  Index adam_step = 0;  ///< Updates in the moments; differs from `step` if either was reset.
  bool operator==(const Progress&) const = default;
};

/// Everything in a checkpoint but the tensors.
struct CheckpointHeader {
  Progress progress;
  std::string config;                ///< The resolved YAML.
  std::string data_position;         ///< Opaque here; empty for an imported model.
  std::vector<std::string> sources;  ///< Every source path that was accepted in this folder.
  /// Files that travel with the model, such as tokenizer.json, by name. In a job, only rank 0's
  /// are read and written.
  std::map<std::string, std::string> files;
  std::string fingerprint;  ///< The back end's.

  // Filled in by whatever writes the file.
  GridShape grid;
  int slices = 1;
  std::string program_version;
  std::string build_id;
  bool has_optimizer = false;
  std::uint64_t digest = 0;  ///< Of the progress and all tensors; the grid leaves no trace in it.
  Index arithmetic_version = 0;  ///< 0 in a file that does not say.

  Index exact_accumulation = 1;  ///< The config's, which the first release's stored config lacks.
  DpFactors factors = {};
  int exact_max_cp = 1;
};

/// One stored tensor: float32, row after row.
struct Dataset {
  Slot slot = Slot::weights;
  std::string name;  ///< The parameter's.
  Index rows = 0;
  Index cols = 0;  ///< 1 for a vector.
  bool is_vector = false;
  std::uint64_t checksum = 0;
  Index offset = 0;  ///< Of its first byte in the file.

  Index size() const { return rows * cols; }
  std::string path() const;   ///< "optimizer/exp_avg/model.norm.weight"
  std::string shape() const;  ///< "[259, 64]"
};

/// Sixteen hexadecimal digits.
std::string format_digest(std::uint64_t digest);

/// The size of a checkpoint with both moments, not counting its texts; at most 1 KiB a dataset
/// high.
Index checkpoint_file_bytes(const Layout& layout);

}  // namespace anygrid
