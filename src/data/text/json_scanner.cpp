#include "json_scanner.hpp"

#include <cctype>

#include "anygrid/core/error.hpp"
#include "core/strings.hpp"
#include "data/tokenizer/unicode.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kMaxWordBytes = 64 << 10;  // A key or a number.
constexpr std::size_t kMaxKeyBytes = 256 << 20;  // All keys of the open objects.

bool is_json_number(std::string_view word) {
  const auto skip_one_of = [&](std::string_view characters) {
    const bool found = !word.empty() && characters.find(word[0]) != std::string_view::npos;
    if (found) word.remove_prefix(1);
    return found;
  };
  const auto skip_digits = [&] {
    const std::size_t count = std::min(word.find_first_not_of("0123456789"), word.size());
    word.remove_prefix(count);
    return count > 0;
  };
  skip_one_of("-");
  if (!skip_one_of("0") && !skip_digits()) return false;
  if (skip_one_of(".") && !skip_digits()) return false;
  if (skip_one_of("eE")) {
    skip_one_of("+-");
    if (!skip_digits()) return false;
  }
  return word.empty();
}

/// Python writes the last three for floats, so they are common in metadata.
bool is_json_constant(std::string_view word) {
  return is_one_of(word, {"null", "true", "false", "NaN", "Infinity", "-Infinity"});
}

/// NumPy and pandas write masks as booleans, and whole numbers as floats.
std::optional<std::int64_t> whole_number(std::string_view word) {
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return parse_number<std::int64_t>(word.ends_with(".0") ? word.substr(0, word.size() - 2) : word);
}

/// Bytes before the first quote, backslash, control character or bad byte.
std::size_t plain_string_prefix(std::string_view text) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  const auto any_below = [](std::uint64_t word, std::uint64_t bound) {
    return ((word - kOnes * bound) & ~word & (kOnes * 0x80)) != 0;
  };
  std::size_t at = 0;
  for (; at + 8 <= text.size(); at += 8) {
    const auto word = load<std::uint64_t>(&text[at]);
    if (any_below(word, ' ') || any_below(word ^ (kOnes * '"'), 1) ||
        any_below(word ^ (kOnes * '\\'), 1) || any_below(~word, 1)) {
      break;
    }
  }
  const auto is_plain = [](char c) {
    return c != '"' && c != '\\' && (c & 0xff) >= ' ' && c != TextStream::kBadByte;
  };
  while (at < text.size() && is_plain(text[at])) ++at;
  return at;
}

constexpr bool is_surrogate(char32_t code) {
  return code >= 0xd800 && code < 0xe000;
}

}  // namespace

int JsonScanner::next() {
  while (true) {
    const std::string_view rest = text_.peek();
    if (rest.empty()) return kEnd;
    const bool is_blank = rest[0] == ' ' || rest[0] == '\t' ||
                          (layout_ == Layout::free && (rest[0] == '\n' || rest[0] == '\r'));
    if (!is_blank) return rest[0] & 0xff;
    text_.skip(1);
  }
}

int JsonScanner::take() {
  const std::string_view rest = text_.peek();
  if (rest.empty()) return kEnd;
  text_.skip(1);
  return rest[0] & 0xff;
}

void JsonScanner::expect(char wanted, std::string_view description) {
  if (next() != wanted)
    fail_expecting(description.empty() ? fmt::format("`{}`", wanted) : description);
  text_.skip(1);
}

void JsonScanner::fail_expecting(std::string_view wanted) {
  const int c = next();
  const std::string_view rest = text_.peek();
  std::string found = json_quote(rest.substr(0, utf8_length(rest)));
  if (c == kEnd) found = "the end of the file";
  if (c == '\n' || c == '\r') found = "the end of the line";
  if (c == (TextStream::kBadByte & 0xff)) found = "a byte that is not UTF-8";
  text_.fail(fmt::format("invalid JSON: expected {}, but found {}. {}", wanted, found,
                         layout_ == Layout::free
                             ? "Correct the array, or download it again if it is cut short."
                             : "JSON Lines has one whole object on each line; `jq -c .` makes "
                               "that of indented objects."));
}

void JsonScanner::descend() {
  if (++depth_ > kMaxDepth) {
    text_.fail(fmt::format("JSON is nested deeper than the limit of {} levels.", kMaxDepth));
  }
}

void JsonScanner::begin_object() {
  expect('{');
  descend();
  first_keys_.push_back(keys_.size());
}

const std::string* JsonScanner::next_key() {
  if (next() == '}') {
    end_object();
    return nullptr;
  }
  if (keys_.size() > first_keys_.back()) expect(',', "`,` or `}`");
  expect('"', "a key in double quotes");
  Key& key = keys_.emplace_back(Key{"", text_.position()});
  while (!string_ends()) {
    read_piece(key.name);
    if (key.name.size() >= kMaxWordBytes) text_.fail("a key is above the limit of 64 KiB.");
  }
  key_bytes_ += sizeof key + key.name.size();
  if (key_bytes_ > kMaxKeyBytes) text_.fail("an object's keys are above the limit of 256 MiB.");
  expect(':');
  return &key.name;
}

void JsonScanner::end_object() {
  const auto first = keys_.begin() + static_cast<Index>(first_keys_.back());
  std::sort(first, keys_.end());
  for (auto key = first; key != keys_.end(); ++key) {
    if (key != first && key->name == key[-1].name) {
      text_.fail(fmt::format("duplicate key {}. Keep one of them.", json_quote(key->name)),
                 key->position);
    }
    key_bytes_ -= sizeof *key + key->name.size();
  }
  keys_.erase(first, keys_.end());
  first_keys_.pop_back();
  --depth_;
  text_.skip(1);
}

template <typename ReadItem>
void JsonScanner::read_array(const ReadItem& read_item) {
  expect('[');
  descend();
  if (next() != ']') read_item();
  while (next() != ']') {
    expect(',', "`,` or `]`");
    read_item();
  }
  text_.skip(1);
  --depth_;
}

void JsonScanner::skip_value() {
  switch (next()) {
    case '{':
      begin_object();
      while (next_key() != nullptr) skip_value();
      break;
    case '[':
      read_array([&] { skip_value(); });
      break;
    case '"':
      text_.skip(1);
      skip_string();
      break;
    default:
      skip_word();
  }
}

bool JsonScanner::skip_null() {
  const int first = next();
  skip_value();
  return first == 'n' || first == 'N';
}

bool JsonScanner::skip_byte_order_mark() {
  const bool found = text_.peek().starts_with(kByteOrderMark);
  if (found) text_.skip(kByteOrderMark.size());
  return found;
}

bool JsonScanner::read_numbers(std::vector<std::int64_t>& out, std::size_t limit) {
  bool has_all = true;
  read_array([&] {
    const int first = next();
    skip_value();
    const bool is_word = first != '{' && first != '[' && first != '"';
    const std::optional<std::int64_t> number = is_word ? whole_number(scratch_) : std::nullopt;
    has_all = has_all && number && out.size() < limit;
    if (has_all) out.push_back(*number);
  });
  return has_all;
}

void JsonScanner::skip_word() {
  scratch_.clear();
  while (!text_.peek().empty()) {
    const char c = text_.peek()[0];
    if (std::isalnum(c & 0xff) == 0 && c != '-' && c != '+' && c != '.') break;
    if (scratch_.size() == kMaxWordBytes) text_.fail("a number is above the limit of 64 KiB.");
    scratch_ += c;
    text_.skip(1);
  }
  if (scratch_.empty()) fail_expecting("a value");
  if (!is_json_number(scratch_) && !is_json_constant(scratch_)) {
    text_.fail(
        fmt::format("invalid JSON: {:.40} is not a value. Text needs double quotes.", scratch_));
  }
}

void JsonScanner::begin_string() {
  expect('"');
  is_valid_unicode_ = true;
}

bool JsonScanner::read_string(std::string& out, std::size_t limit) {
  while (out.size() < limit) {
    if (string_ends()) return true;
    const std::size_t before = out.size();
    is_valid_unicode_ = read_piece(out);
    if (is_valid_unicode_) continue;
    out.resize(before);
    skip_string();
    return true;
  }
  return false;
}

void JsonScanner::skip_string() {
  while (!string_ends()) {
    scratch_.clear();
    read_piece(scratch_);
  }
}

/// Consumes the closing quote, if that is next.
bool JsonScanner::string_ends() {
  const std::string_view rest = text_.peek();
  if (rest.empty() || rest[0] == '\n' || rest[0] == '\r') {
    text_.fail("invalid JSON: a string has no closing quote. A line break in it must be \\n.");
  }
  if (rest[0] == '"') text_.skip(1);
  return rest[0] == '"';
}

/// Appends a run of plain characters, or one escape. Returns whether that is valid Unicode; if not,
/// it appends something that keeps keys distinct.
bool JsonScanner::read_piece(std::string& out) {
  const std::string_view rest = text_.peek();
  const std::size_t length = std::max<std::size_t>(plain_string_prefix(rest), 1);
  if ((rest[0] & 0xff) < ' ') {
    text_.fail(fmt::format("invalid JSON: a control character must be written \\u{:04x}.",
                           rest[0] & 0xff));
  }
  text_.skip(length);
  if (rest[0] != '\\') {
    out += rest.substr(0, length);
    return rest[0] != TextStream::kBadByte;
  }
  char32_t code = read_escape();
  if (is_surrogate(code) && code < 0xdc00 && text_.peek().starts_with('\\')) {
    text_.skip(1);
    const char32_t low = read_escape();
    if (is_surrogate(low) && low >= 0xdc00)
      code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
  }
  append_character(out, is_surrogate(code) ? 0x100000 + code : code);
  return !is_surrogate(code);
}

char32_t JsonScanner::read_escape() {
  constexpr std::string_view kEscapes = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const Index start = text_.position();
  const auto letter = static_cast<char>(take());
  if (letter != 'u') {
    const std::size_t known = kEscapes.find(letter);
    if (known == std::string_view::npos) {
      text_.fail("invalid JSON: unknown escape. A backslash itself must be written \\\\.", start);
    }
    return kMeanings[known];
  }
  return read_hexadecimal();
}

char32_t JsonScanner::read_hexadecimal() {
  const Index start = text_.position();
  char32_t code = 0;
  for (int i = 0; i < 4; ++i) {
    const int c = take();
    if (std::isxdigit(c) == 0)
      text_.fail("invalid JSON: \\u needs four hexadecimal digits.", start);
    code = code * 16 + (c <= '9' ? c - '0' : std::tolower(c) - 'a' + 10);
  }
  return code;
}

}  // namespace anygrid
