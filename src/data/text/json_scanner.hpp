#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text_stream.hpp"

namespace anygrid {

/// Walks through JSON without building it. Invalid JSON, a duplicate key or excessive nesting is an
/// InputError with its line.
///
/// nlohmann's SAX parser cannot do this job: it refuses the NaN and Infinity that Python writes,
/// holds a whole string where a document of any length must be read in parts, and is slower.
class JsonScanner {
 public:
  static constexpr int kEnd = -1;
  static constexpr int kMaxDepth = 128;

  /// Whether a line break ends a value, as in JSON Lines, or is a blank like any other.
  enum class Layout { lines, free };

  JsonScanner(TextStream& text, Layout layout) : text_(text), layout_(layout) {}

  /// The next byte after blanks, or kEnd. It is not consumed.
  int next();
  /// Consumes it. `description` is for the message, if other bytes would have done too.
  void expect(char wanted, std::string_view description = {});
  [[noreturn]] void fail_expecting(std::string_view wanted);

  void skip_value();
  /// Skips any value, and returns whether it is null, or the NaN that pandas has in its place.
  bool skip_null();
  /// Skips an array, and appends its items for as long as they are whole numbers or booleans, and
  /// no more than `limit`. Returns whether that was all of them.
  bool read_numbers(std::vector<std::int64_t>& out, std::size_t limit);
  /// There is one wherever files were concatenated. Returns whether it is next.
  bool skip_byte_order_mark();

  void begin_object();
  /// Reads the innermost object's next key and colon, or its closing brace, giving null.
  const std::string* next_key();

  /// Consumes the opening quote.
  void begin_string();
  /// False once the string has had a bad byte or a lone surrogate. Its rest is then skipped.
  bool is_valid_unicode() const { return is_valid_unicode_; }

  /// Appends to `out` until that holds about `limit` bytes or the string ends, which it returns.
  bool read_string(std::string& out, std::size_t limit);

 private:
  struct Key {
    std::string name;
    Index position;
    auto operator<=>(const Key&) const = default;
  };

  int take();
  void descend();
  template <typename ReadItem>
  void read_array(const ReadItem& read_item);
  void skip_word();
  char32_t read_escape();
  bool read_piece(std::string& out);
  void skip_string();
  bool string_ends();
  char32_t read_hexadecimal();
  void end_object();

  TextStream& text_;
  Layout layout_;
  int depth_ = 0;
  bool is_valid_unicode_ = true;
  std::vector<Key> keys_;                ///< Of all open objects.
  std::vector<std::size_t> first_keys_;  ///< Where each open object's keys begin.
  std::size_t key_bytes_ = 0;
  std::string scratch_;
};

}  // namespace anygrid
