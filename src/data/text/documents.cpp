#include "documents.hpp"

#include <utility>

#include "anygrid/core/error.hpp"
#include "text_stream.hpp"

namespace anygrid {
namespace {

class PlainText : public RowReader {
 public:
  explicit PlainText(const std::string& path) : stream_(path) {}

  Found next() override {
    return std::exchange(is_begun_, true) || stream_.peek().empty() ? Found::end : Found::document;
  }

  bool read(std::string& out, std::size_t limit) override {
    for (std::string_view text; out.size() < limit && !(text = stream_.peek()).empty();) {
      out += text;
      stream_.skip(text.size());
    }
    return stream_.peek().empty();
  }

  Record read_record() override { return {}; }
  bool is_usable() const override { return true; }
  Index place() const override { return stream_.position(); }
  Index file_offset() override { return stream_.file_offset(); }

 private:
  TextStream stream_;
  bool is_begun_ = false;
};

/// Null if no row can start in the share.
std::unique_ptr<RowReader> open_rows(const TextFile& file, Range share, const TextColumn& column) {
  if (share.empty()) return nullptr;
  if (file.facts.format == TextFile::Format::parquet) return read_parquet_rows(file, share, column);
  if (file.has_rows()) return read_json_rows(file, share, column);
  return share.begin == 0 ? std::make_unique<PlainText>(file.path) : nullptr;
}

}  // namespace

DocumentReader::DocumentReader(const std::vector<TextFile>& files, Range share, TextColumn column,
                               RowTally* tally)
    : files_(files), share_(share), column_(std::move(column)), tally_(tally) {}

DocumentReader::Found DocumentReader::next() {
  for (; file_ < files_.size() && file_start_ < share_.end; close_file()) {
    if (!rows_) rows_ = open_rows(files_[file_], share_of_file(), column_);
    const Found found = rows_ ? rows_->next() : Found::end;
    if (found != Found::end) return found;
  }
  return Found::end;
}

Range DocumentReader::share_of_file() const {
  return intersect(share_.shifted(-file_start_), {0, files_[file_].facts.bytes});
}

void DocumentReader::close_file() {
  const Index bytes = files_[file_].facts.bytes;
  if (tally_ != nullptr && share_of_file().size() == bytes) tally_->judge(file_);
  rows_.reset();
  file_start_ += bytes;
  ++file_;
}

bool DocumentReader::read(std::string& out, std::size_t limit) {
  if (!rows_->read(out, limit)) return false;
  count_row(rows_->is_usable());
  return true;
}

void DocumentReader::count_row(bool is_usable) {
  if (tally_ != nullptr) tally_->count(file_, is_usable, rows_->place());
}

Index DocumentReader::bytes_done() {
  const Index offset = file_start_ + (rows_ ? rows_->file_offset() : 0);
  return std::clamp(offset, share_.begin, share_.end) - share_.begin;
}

void DocumentReader::fail(std::string_view message) const {
  const TextFile& file = files_[file_];
  throw InputError("{}, {}: {}", file.path, describe_place(file, rows_->place()), message);
}

}  // namespace anygrid
