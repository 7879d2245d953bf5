#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "core/strings.hpp"
#include "json_scanner.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

/// What JSON Lines and arrays share: the reading of one row.
class JsonRows : public RowReader {
 public:
  bool read(std::string& out, std::size_t limit) override {
    if (!is_null_ && !json_.read_string(out, limit)) return false;
    is_usable_ = !is_null_ && json_.is_valid_unicode();
    while (in_object_ && json_.next_key() != nullptr) json_.skip_value();
    end_row();
    return true;
  }

  Record read_record() override {
    if (!in_object_) stream_.fail("a row is not an object, so it is no example. Remove it.");
    Record record;
    json_.begin_object();
    while (const std::string* key = json_.next_key()) {
      FieldValue& value = record[*key];
      if (std::ranges::count(kExampleFields, *key) > 0) {
        read_field(value);
      } else if (json_.skip_null()) {
        value.kind = FieldValue::Kind::null;
      }
    }
    end_row();
    return record;
  }

  bool is_usable() const override { return is_usable_; }
  Index place() const override { return place_; }
  Index file_offset() override { return stream_.file_offset(); }

 protected:
  JsonRows(const std::string& path, Index from, TextColumn column, JsonScanner::Layout layout)
      : stream_(path, from, TextStream::BadBytes::mark),
        json_(stream_, layout),
        column_(std::move(column)) {}

  /// Goes to the text of an object, or to one that stands for itself.
  Found begin_row() {
    place_ = stream_.position();
    in_object_ = json_.next() == '{';
    if (!column_) return Found::document;
    if (in_object_) find_column();
    is_usable_ = true;
    is_null_ = json_.next() != '"';
    if (!is_null_) {
      json_.begin_string();
    } else if (!json_.skip_null()) {
      stream_.fail(in_object_ ? fmt::format("the value of {} is not a string. Remove the row, or "
                                            "name another column.",
                                            json_quote(*column_))
                              : "a row is neither an object nor a string. Remove it.");
    }
    return Found::document;
  }

  virtual void end_row() = 0;

  TextStream stream_;
  JsonScanner json_;

 private:
  void read_field(FieldValue& value) {
    using Kind = FieldValue::Kind;
    if (json_.next() == '"') {
      json_.begin_string();
      json_.read_string(value.text, kMostFieldSize);
      value.kind = json_.is_valid_unicode() ? Kind::text : Kind::null;
    } else if (json_.next() == '[') {
      if (json_.read_numbers(value.numbers, kMostFieldSize)) value.kind = Kind::numbers;
    } else if (json_.skip_null()) {
      value.kind = Kind::null;
    }
    if (value.text.size() + value.numbers.size() >= kMostFieldSize)
      stream_.fail("a field has 16 Mi bytes or numbers, which is the limit. Remove the row.");
  }

  void find_column() {
    json_.begin_object();
    std::string others;
    while (const std::string* key = json_.next_key()) {
      if (*key == column_) return;
      if (others.size() < 200) others.append(others.empty() ? ", only " : ", ").append(*key, 0, 60);
      json_.skip_value();
    }
    stream_.fail(fmt::format("there is no key {}{}. Name the text's key {}", json_quote(*column_),
                             others, kNameTheColumn));
  }

  TextColumn column_;
  Index place_ = 0;
  bool in_object_ = false;
  bool is_null_ = false;
  bool is_usable_ = true;
};

/// A line is ours if the byte after the preceding \n is.
class JsonLines : public JsonRows {
 public:
  // It starts far enough back to see the character, perhaps a line break, before the share.
  JsonLines(const std::string& path, Range share, TextColumn column)
      : JsonRows(path, share.begin <= 8 ? 0 : share.begin - 4, std::move(column),
                 JsonScanner::Layout::lines),
        share_(share),
        inside_foreign_line_(share.begin > 0) {}

  Found next() override {
    if (inside_foreign_line_) return skip_towards_share();
    const int c = json_.next();
    if (c == '{') return begin_row();
    if (c == JsonScanner::kEnd) return Found::end;
    if (c == '\n' || c == '\r') {
      stream_.skip(1);
      if (c == '\n' && file_offset() >= share_.end) return Found::end;
    } else if (!json_.skip_byte_order_mark()) {
      json_.fail_expecting("an object");
    }
    return Found::nothing_yet;
  }

 private:
  Found skip_towards_share() {
    const std::string_view rest = stream_.peek();
    if (rest.empty()) return Found::end;
    const std::size_t line_end = rest.find('\n');
    stream_.skip(line_end == std::string_view::npos ? rest.size() : line_end + 1);
    if (line_end == std::string_view::npos) return Found::nothing_yet;
    inside_foreign_line_ = file_offset() < share_.begin;
    return file_offset() < share_.end ? Found::nothing_yet : Found::end;
  }

  void end_row() override {
    const int after = json_.next();
    if (after != '\n' && after != '\r' && after != JsonScanner::kEnd) {
      json_.fail_expecting("the end of the line");
    }
  }

  Range share_;
  bool inside_foreign_line_;  ///< One that starts before the share.
};

/// A row is ours if its first byte is. Nothing shows from the middle of an array where a row
/// starts, so every reader skims it from the beginning. Several arrays may follow one another.
class JsonArray : public JsonRows {
 public:
  JsonArray(const std::string& path, Range share, TextColumn column)
      : JsonRows(path, 0, std::move(column), JsonScanner::Layout::free), share_(share) {}

  Found next() override {
    const int c = json_.next();
    if (c != JsonScanner::kEnd && file_offset() >= share_.end) return Found::end;
    if (!in_array_) return c == JsonScanner::kEnd ? Found::end : begin_array();
    if (file_offset() >= share_.begin) return begin_row();
    json_.skip_value();
    end_row();
    return Found::nothing_yet;
  }

 private:
  Found begin_array() {
    if (json_.skip_byte_order_mark()) return Found::nothing_yet;
    json_.expect('[', "another array or the end of the file");
    in_array_ = json_.next() != ']';
    if (!in_array_) json_.expect(']');
    return Found::nothing_yet;
  }

  void end_row() override {
    in_array_ = json_.next() != ']';
    json_.expect(in_array_ ? ',' : ']', "`,` or `]`");
  }

  Range share_;
  bool in_array_ = false;
};

}  // namespace

std::unique_ptr<RowReader> read_json_rows(const TextFile& file, Range share, TextColumn column) {
  if (file.facts.format == TextFile::Format::json_array)
    return std::make_unique<JsonArray>(file.path, share, std::move(column));
  return std::make_unique<JsonLines>(file.path, share, std::move(column));
}

bool array_has_column(const std::string& path, const TextColumn& column) {
  bool found = false;
  Findings().attempt([&] {
    TextStream stream(path, 0, TextStream::BadBytes::mark);
    JsonScanner json(stream, JsonScanner::Layout::free);
    json.expect('[');
    json.begin_object();
    while (const std::string* key = json.next_key()) {
      found = column ? *key == column : is_one_of(*key, {"prompt", "input_ids", "messages"});
      if (found) return;
      json.skip_value();
    }
  });
  return found;
}

}  // namespace anygrid
