#include "json.hpp"

#include <set>

#include "anygrid/core/error.hpp"
#include "anygrid/data/files.hpp"

namespace anygrid::interop {
namespace {

constexpr int kMostDepth = 32;

/// Passes over the text once, for what the library's parser lets through.
class Checker : public nlohmann::json_sax<Json> {
 public:
  Checker(const std::string& text, const std::string& name) : text_(text), name_(name) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& key) override {
    if (keys_.back().insert(key).second) return true;
    throw InputError("{}, line {}: duplicate key {}; keep one of them", name_,
                     line_at(text_.rfind('"' + key + '"')), excerpt(key));
  }

  bool parse_error(std::size_t position, const std::string& token,
                   const nlohmann::detail::exception&) override {
    throw InputError("{}, line {}: not valid JSON, at {}", name_,
                     line_at(std::max<std::size_t>(position, 1) - 1), excerpt(token));
  }

 private:
  Index line_at(std::size_t offset) const {
    const std::string_view before = std::string_view(text_).substr(0, offset);
    return 1 + std::count(before.begin(), before.end(), '\n');
  }

  bool open() {
    if (keys_.size() == kMostDepth) {
      throw InputError("{}: nested deeper than the limit of {} levels", name_, kMostDepth);
    }
    keys_.emplace_back();
    return true;
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  const std::string& text_;
  const std::string& name_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_json_object(const std::string& text, const std::string& name) {
  Checker checker(text, name);
  Json::sax_parse(text, &checker);
  Json value = Json::parse(text);
  if (!value.is_object()) throw InputError("{} holds {}, not a JSON object", name, excerpt(value));
  return value;
}

Json read_json_object(const std::string& path) {
  return parse_json_object(read_text_file(path, Index{64} << 20), path);
}

const Json& member(const Json& object, const std::string& key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

std::string excerpt(const Json& value) {
  constexpr std::size_t kLongest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace anygrid::interop
