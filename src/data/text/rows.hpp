#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "record.hpp"
#include "text_files.hpp"

namespace anygrid {

/// The key or column of a row's text, or none if rows are read as records.
using TextColumn = std::optional<std::string>;

/// The rows of one file that start within a range of its bytes. Plain text is one row.
class RowReader {
 public:
  enum class Found { document, nothing_yet, end };

  virtual ~RowReader() = default;

  /// Moves to the next row, doing a bounded amount of work.
  virtual Found next() = 0;

  /// Appends valid UTF-8 to `out` until that holds about `limit` bytes or the row ends, which it
  /// returns.
  virtual bool read(std::string& out, std::size_t limit) = 0;

  /// In place of read(), for a reader without a text column.
  virtual Record read_record() = 0;

  /// False once the row's text has proved to be null or not valid Unicode.
  virtual bool is_usable() const = 0;

  /// The row's place, for describe_place().
  virtual Index place() const = 0;

  /// How far the file has been read, roughly.
  virtual Index file_offset() = 0;
};

/// Of JSON Lines or a JSON array.
std::unique_ptr<RowReader> read_json_rows(const TextFile& file, Range share, TextColumn column);
std::unique_ptr<RowReader> read_parquet_rows(const TextFile& file, Range share,
                                             const TextColumn& column);

/// Whether a JSON array begins with an object that has this key, or without one, an example's.
bool array_has_column(const std::string& path, const TextColumn& column);

/// Throws InputError, with the way to get it, unless this installation can read Parquet.
void require_parquet_reader(const std::string& path);

/// Ends a message about a column that is missing or holds no text.
inline constexpr std::string_view kNameTheColumn =
    "with text_column_name, or with --text-column for `anygrid tokenize`.";

}  // namespace anygrid
