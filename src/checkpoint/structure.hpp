#pragma once

#include <vector>

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/checkpoint/raw_file.hpp"

namespace anygrid {

struct FileStructure {
  CheckpointHeader header;
  std::vector<Dataset> datasets;  ///< By byte-sorted path; each lies within the file.
};

/// Reads the HDF5 metadata and the texts of a file that nobody vouches for. It follows no link,
/// and allocates nothing on the word of a size that it has not checked.
FileStructure read_structure(const RawFile& file);

}  // namespace anygrid
