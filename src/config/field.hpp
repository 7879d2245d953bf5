#pragma once

#include <functional>
#include <limits>
#include <utility>

#include "node.hpp"

/// How a key's value is read into a member of the config, and written back.
namespace anygrid::config {

struct Field {
  std::function<void(const Node&)> read;  ///< Throws InputError, saying what it expected.
  std::function<Node()> write;            ///< Empty for a key that is not stored.
  bool reads_null = false;                ///< Otherwise null leaves the default.
};

inline constexpr Index kMostInt = std::numeric_limits<int>::max();
inline constexpr Index kMostCount = Index{1} << 53;

/// The numbers that a key allows.
enum class Bounds { positive, not_negative, below_one, fraction };

/// 1000, 1_000, 1e3 and 1000.0 are all counts.
Index to_count(const Node& node, Index least, Index most = kMostCount);
double to_number(const Node& node, Bounds bounds);
bool to_flag(const Node& node);
/// Whether it is false, no or off, for a key that takes other values too.
bool says_off(const Node& node);
std::string to_text(const Node& node);

/// Text with a leading `~` or `~user` expanded.
std::string to_path(const Node& node);

/// The index of the name that matches, in any letter case.
std::size_t to_choice(const Node& node, const std::vector<std::string>& names);

/// A list's items, or a single value as a list of one.
std::vector<Node> to_items(const Node& node);

Node node_of(Index value);
Node node_of(double value);
Node node_of(bool value);

/// Null if empty.
Node node_of(const std::string& text);

inline Node node_of(int value) {
  return node_of(Index{value});
}

template <typename T>
Node node_of(const std::optional<T>& value) {
  return value ? node_of(*value) : Node{};
}

/// Null if empty.
template <typename T>
Node node_of(const std::vector<T>& values) {
  Node list{.kind = values.empty() ? Node::Kind::null : Node::Kind::list};
  for (const T& value : values) list.children.push_back(node_of(value));
  return list;
}

template <typename T, typename Convert>
Field field(T& member, Convert convert) {
  return {[&member, convert](const Node& node) { member = convert(node); },
          [&member] { return node_of(member); }};
}

template <typename T, typename Convert>
Field list(std::vector<T>& member, Convert convert) {
  return field(member, [convert](const Node& node) {
    std::vector<T> values;
    for (const Node& item : to_items(node)) values.push_back(convert(item));
    return values;
  });
}

template <typename T>
Field count(T& member, Index least, Index most = kMostCount) {
  return field(member, [=](const Node& node) { return to_count(node, least, most); });
}

template <typename T>
Field number(T& member, Bounds bounds) {
  return field(member, [=](const Node& node) { return to_number(node, bounds); });
}

Field flag(bool& member);
Field text(std::string& member);
Field path(std::string& member);
Field seed(std::uint64_t& member);

/// A count for which 0 and -1 both mean none, as 0.
Field count_or_none(Index& member);

/// The first name of a value is the one that is written.
template <typename T>
Field choice(T& member, const std::vector<std::pair<std::string, T>>& options) {
  const auto read = [&member, options](const Node& node) {
    std::vector<std::string> names;
    names.reserve(options.size());
    for (const auto& option : options) names.push_back(option.first);
    member = options[to_choice(node, names)].second;
  };
  const auto write = [&member, options] {
    for (const auto& [name, value] : options) {
      if (value == member) return Node::plain(name);
    }
    return Node{};
  };
  return {read, write};
}

/// Makes an explicit null empty the member.
template <typename T>
Field nullable(T& member, Field inner) {
  inner.reads_null = true;
  inner.read = [&member, read = inner.read](const Node& node) {
    if (node.is_null()) {
      member = T();
    } else {
      read(node);
    }
  };
  return inner;
}

/// For a key that a checkpoint's config leaves out: it only feeds others, which are stored in its
/// place, or an earlier release would refuse it.
inline Field unstored(Field inner) {
  inner.write = nullptr;
  return inner;
}

/// For a key whose value is looked at later, with Section::node.
inline Field deferred() {
  return {[](const Node&) {}, nullptr};
}

}  // namespace anygrid::config
