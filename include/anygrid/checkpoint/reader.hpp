#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/checkpoint/raw_file.hpp"

namespace anygrid {

/// Reads a checkpoint in one process and in bounded memory.
class CheckpointReader {
 public:
  using Consumer = std::function<void(Index first, std::span<const float> values)>;

  /// Reads and checks all but the tensors' values. Throws DamageError if the contents are wrong,
  /// and RunError if they cannot be read or have a later format.
  explicit CheckpointReader(const std::string& path);

  const std::string& path() const { return file_.path(); }
  Index file_bytes() const { return file_.size(); }
  const CheckpointHeader& header() const { return header_; }

  /// By byte-sorted path.
  const std::vector<Dataset>& datasets() const { return datasets_; }

  /// Null if there is none.
  const Dataset* find(Slot slot, const std::string& name) const;

  /// Throws DamageError unless the file holds exactly these parameters, with these shapes.
  void expect_parameters(const ParameterTable& table) const;

  /// Hands over a dataset in order, a few MiB of whole rows at a time; `first` counts elements.
  /// After the last, throws DamageError if the checksum is wrong or a value is not finite.
  void stream(const Dataset& dataset, const Consumer& consume) const;

  /// Elements from `first` on, unchecked.
  void read(const Dataset& dataset, Index first, std::span<float> out) const;

 private:
  RawFile file_;
  CheckpointHeader header_;
  std::vector<Dataset> datasets_;
};

}  // namespace anygrid
