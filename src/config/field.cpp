#include "field.hpp"

#include <cmath>

#include "core/files.hpp"
#include "core/strings.hpp"

namespace anygrid::config {
namespace {

template <typename T>
std::optional<T> parsed(const Node& node) {
  if (!node.is_scalar()) return std::nullopt;
  std::string digits = node.text;
  std::erase(digits, '_');
  return parse_number<T>(digits.substr(digits.starts_with('+') ? 1 : 0));
}

}  // namespace

Index to_count(const Node& node, Index least, Index most) {
  const std::optional<double> value = parsed<double>(node);
  if (!value || *value != std::floor(*value)) throw InputError("expected a whole number");
  if (*value < static_cast<double>(least)) throw InputError("it must be at least {}", least);
  if (*value > static_cast<double>(most)) {
    throw InputError("it must be at most {}", format_count(most));
  }
  return static_cast<Index>(*value);
}

double to_number(const Node& node, Bounds bounds) {
  const std::optional<double> value = parsed<double>(node);
  if (!value || !std::isfinite(*value))
    throw InputError("expected a number, such as 0.001 or 1e-3");
  if (bounds == Bounds::positive && *value <= 0) throw InputError("it must be above 0");
  if (*value < 0) throw InputError("it must not be negative");
  if (bounds == Bounds::below_one && *value >= 1) throw InputError("it must be below 1");
  if (bounds == Bounds::fraction && (*value == 0 || *value > 1)) {
    throw InputError("a fraction must be above 0 and at most 1");
  }
  if (*value > std::numeric_limits<float>::max()) throw InputError("it is too large for float32");
  return *value;
}

bool to_flag(const Node& node) {
  const std::string word = lower_case(node.text);
  if (is_one_of(word, {"true", "yes", "on", "y", "1"})) return true;
  if (is_one_of(word, {"false", "no", "off", "n", "0"})) return false;
  throw InputError("expected true or false");
}

bool says_off(const Node& node) {
  return is_one_of(lower_case(node.text), {"false", "no", "off"});
}

std::string to_text(const Node& node) {
  if (!node.is_scalar()) throw InputError("expected text; quote it if it has [, {{ or \": \"");
  if (node.text.find('\0') != std::string::npos) throw InputError("it must not hold a NUL");
  return node.text;
}

std::string to_path(const Node& node) {
  return expand_user(to_text(node));
}

std::size_t to_choice(const Node& node, const std::vector<std::string>& names) {
  const auto canonical = [](std::string name) {
    std::ranges::replace(name, '-', '_');
    return lower_case(name);
  };
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (node.is_scalar() && canonical(node.text) == canonical(names[index])) return index;
  }
  throw InputError("anygrid supports only {}", join(names, ", "));
}

std::vector<Node> to_items(const Node& node) {
  return node.is_list() ? node.children : std::vector{node};
}

Node node_of(Index value) {
  return Node::plain(std::to_string(value));
}

Node node_of(double value) {
  std::string digits = fmt::format("{}", value);
  // YAML 1.1 takes 1e-08 for text.
  if (digits.find('.') == std::string::npos) {
    digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  }
  return Node::plain(digits);
}

Node node_of(bool value) {
  return Node::plain(value ? "true" : "false");
}

Node node_of(const std::string& text) {
  return text.empty() ? Node{} : Node::string(text);
}

Field flag(bool& member) {
  return field(member, to_flag);
}

Field text(std::string& member) {
  return field(member, to_text);
}

Field path(std::string& member) {
  return field(member, to_path);
}

Field seed(std::uint64_t& member) {
  const auto read = [&member](const Node& node) {
    const std::optional<std::uint64_t> exact = parsed<std::uint64_t>(node);
    member = exact ? *exact : to_count(node, 0);
  };
  return {read, [&member] { return Node::plain(std::to_string(member)); }};
}

Field count_or_none(Index& member) {
  return field(member, [](const Node& node) { return std::max<Index>(to_count(node, -1), 0); });
}

}  // namespace anygrid::config
