#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// What the program asks of anygrid-parquet.so, which alone is linked with Apache Arrow. The two
/// share nothing but this header, and failures are std::exceptions.
namespace anygrid {

/// Reads one column of a Parquet file, a page at a time.
class ParquetFile {
 public:
  struct Column {
    std::string name;
    std::string type;  ///< For messages.
    bool is_text = false;
    bool is_numbers = false;  ///< Each row is a list of integers or booleans.
  };

  virtual ~ParquetFile() = default;

  /// Those at the top level.
  virtual std::vector<Column> columns() const = 0;

  /// The rows of each row group.
  virtual std::vector<std::int64_t> row_groups() const = 0;

  virtual void begin_row_group(int group, int column) = 0;

  /// The next row's bytes, which last until the next call, or nothing for a null.
  virtual std::optional<std::string_view> next_row() = 0;

  /// The same for a column of numbers, which it appends. False if the row or an item is null.
  virtual bool next_numbers(std::vector<std::int64_t>& out) = 0;
};

/// The caller owns the result. The number rises whenever this header changes.
extern "C" ParquetFile* anygrid_open_parquet_2(const char* path);

}  // namespace anygrid
