#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/checkpoint/raw_file.hpp"
#include "hdf5.hpp"
#include "tally.hpp"

namespace anygrid {

/// A checkpoint in the making, under a temporary name. One process has HDF5 lay it out; any number
/// then fill the datasets at their offsets. Unless it is published, it is removed.
class Draft {
 public:
  using Hints = std::map<std::string, std::string>;

  /// Reserves the whole file's space. MPI-IO applies `hints`, if there are any.
  Draft(std::string path, CheckpointHeader header, std::vector<Dataset> datasets,
        const Hints& hints = {});

  /// The temporary file.
  const RawFile& file() const { return file_; }

  /// With their offsets.
  const std::vector<Dataset>& datasets() const { return datasets_; }

  /// Stores the checksums, closes and syncs the file, and returns its digest.
  std::uint64_t seal(std::span<const Tally> tallies);

  /// Gives the sealed file its name.
  void publish();

 private:
  /// Creates an empty file, and removes it if it still has that name in the end.
  struct Temporary {
    Temporary(const std::string& final_path, const Hints& hints);
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary();
    std::string path;
  };

  void lay_out();
  void write_header() const;
  [[noreturn]] void throw_failure(const hdf5::Failure& failure) const;

  std::string path_;
  CheckpointHeader header_;
  std::vector<Dataset> datasets_;
  Temporary temporary_;
  RawFile file_;
  hdf5::Handle root_;
};

}  // namespace anygrid
