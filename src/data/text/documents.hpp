#pragma once

#include <string>
#include <vector>

#include "row_tally.hpp"
#include "rows.hpp"

namespace anygrid {

/// The documents that start within a range of the bytes of `files`, laid end to end. Ranges that
/// tile those bytes give each document once.
class DocumentReader {
 public:
  using Found = RowReader::Found;

  /// `files` must outlive the reader, as must the `tally` that counts their rows.
  DocumentReader(const std::vector<TextFile>& files, Range share, TextColumn column,
                 RowTally* tally = nullptr);

  /// Moves to the next document, doing a bounded amount of work.
  Found next();

  /// Appends to `out` until that holds about `limit` bytes or the document ends, which it returns.
  bool read(std::string& out, std::size_t limit);

  /// After a document's end: false if it is null or not valid Unicode, and what was read is void.
  bool is_usable() const { return rows_->is_usable(); }

  /// In place of read(), without a text column. count_row() must follow.
  Record read_record() { return rows_->read_record(); }
  void count_row(bool is_usable);

  /// Of the share.
  Index bytes_done();

  /// Throws InputError with the current document's file and line.
  [[noreturn]] void fail(std::string_view message) const;

 private:
  Range share_of_file() const;
  void close_file();

  const std::vector<TextFile>& files_;
  Range share_;
  TextColumn column_;
  RowTally* tally_;
  std::size_t file_ = 0;
  Index file_start_ = 0;
  std::unique_ptr<RowReader> rows_;
};

}  // namespace anygrid
