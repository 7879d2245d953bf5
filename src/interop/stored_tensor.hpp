#pragma once

#include <fmt/ranges.h>

#include <span>
#include <string>
#include <vector>

#include "anygrid/checkpoint/raw_file.hpp"

/// Where a tensor lies in a file of any format, and how its values are read.
namespace anygrid::interop {

struct StoredTensor {
  std::string file;
  std::string dtype;  ///< As safetensors names it, such as "BF16".
  std::vector<Index> shape;
  Index offset = 0;            ///< Of its first byte in the file.
  std::vector<Index> strides;  ///< In elements, for each axis; empty if the rows lie end to end.
  Range storage;               ///< The bytes around it that `crc` covers.
  std::uint32_t crc = 0;       ///< 0 if the file has none.
};

/// 8 for F64, 4 for F32, 2 for F16 and BF16, and 0 for the types that anygrid does not read.
Index element_bytes(const std::string& dtype);

/// The tensor's elements from `first` on, row after row, as float32. `file` is the tensor's.
void read_elements(const RawFile& file, const StoredTensor& tensor, Index first,
                   std::span<float> out);

/// Matrix number `index` of a tensor with three axes.
StoredTensor matrix_in(StoredTensor stack, Index index);

/// Some of a matrix's rows.
StoredTensor rows_in(StoredTensor matrix, Range rows);

StoredTensor transposed(StoredTensor matrix);

}  // namespace anygrid::interop
