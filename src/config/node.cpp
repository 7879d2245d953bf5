#include "node.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "anygrid/core/text.hpp"

namespace anygrid::config {
namespace {

Node& child_for_writing(Node& parent, std::string_view name, std::string_view parent_path) {
  if (parent.is_scalar()) {
    throw InputError("{} is {}, which has no keys inside it", parent_path, excerpt(parent));
  }
  if (!parent.is_list()) {
    if (const Node* found = parent.find(name))
      return parent.children[found - parent.children.data()];
    return parent.put(name, {.line = Node::kOverride});
  }
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
  if (error != std::errc() || end != name.end() || index > parent.children.size()) {
    throw InputError("{0} is a list of {1}, numbered from 0; write {0}.0 for the first",
                     parent_path, plural(std::ssize(parent.children), "item"));
  }
  if (index == parent.children.size()) parent.children.push_back({.line = Node::kOverride});
  return parent.children[index];
}

void mark_as_override(Node& node) {
  node.line = Node::kOverride;
  for (Node& child : node.children) mark_as_override(child);
}

std::string trimmed(const std::string& text) {
  const auto first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

Node override_value(const std::string& text) {
  // An unset shell variable must not bring back a default, such as fresh weights.
  if (text.empty()) throw InputError("the value is empty; give one, or null for the default");
  if (text.starts_with('#')) return Node::plain(text);
  Findings findings;
  Node value = parse_yaml({"the value", text}, findings);
  findings.throw_problems();
  // The shell has already marked where the value ends, so " #" starts no comment here.
  if (value.is_scalar() && !value.quoted && text.starts_with(value.text)) value.text = text;
  return value;
}

unsigned code_point(std::string_view character) {
  const auto lead = static_cast<unsigned char>(character[0]);
  if (character.size() == 1) return lead;
  unsigned code = lead & (0x7fU >> character.size());
  for (const char next : character.substr(1)) code = code << 6U | (next & 0x3fU);
  return code;
}

std::string yaml_quote(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::string_view character = text.substr(0, std::max(utf8_length(text), 1));
    const unsigned code = code_point(character);
    const bool invisible = code < 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0x2028 ||
                           code == 0x2029 || code == 0xfeff || code == 0xfffe || code == 0xffff;
    if (invisible || utf8_length(text) == 0) {
      quoted += fmt::format("\\u{:04x}", code);
    } else {
      if (code == '"' || code == '\\') quoted += '\\';
      quoted += character;
    }
    text.remove_prefix(character.size());
  }
  return quoted + '"';
}

std::string key_yaml(const Node& entry) {
  const std::string& key = entry.key;
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_word = [&](std::string_view word) {
    return std::equal(key.begin(), key.end(), word.begin(), word.end(),
                      [](unsigned char a, char b) { return std::tolower(a) == b; });
  };
  const auto reserved = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"};
  const bool plain = !key.empty() && std::all_of(key.begin(), key.end(), is_plain) &&
                     std::isdigit(key[0]) == 0 &&
                     std::none_of(reserved.begin(), reserved.end(), is_word);
  return plain ? key : yaml_quote(key);
}

bool needs_block(const Node& node) {
  return !node.children.empty() && (node.is_map() || node.children[0].is_map());
}

void write_block(std::string& out, const Node& node, int indent) {
  for (const Node& child : node.children) {
    // A list item's first key shares the line of its dash.
    if (out.empty() || out.back() == '\n') out.append(indent, ' ');
    out += node.is_map() ? key_yaml(child) + ":" : "-";
    if (needs_block(child)) {
      out += node.is_map() ? '\n' : ' ';
      write_block(out, child, indent + 2);
    } else {
      out += " " + flow_yaml(child) + "\n";
    }
  }
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  const auto found = std::find_if(children.begin(), children.end(),
                                  [&](const Node& child) { return child.key == name; });
  return is_map() && found != children.end() ? &*found : nullptr;
}

Node& Node::put(std::string_view name, Node value) {
  kind = Kind::map;
  value.key = name;
  if (const Node* found = find(name)) return children[found - children.data()] = std::move(value);
  return children.emplace_back(std::move(value));
}

void Node::put_path(std::string_view path, Node value) {
  Node* node = this;
  int depth = 0;
  for (std::size_t begin = 0; begin <= path.size();) {
    const std::size_t end = std::min(path.find('.', begin), path.size());
    if (end == begin) throw InputError("the key has an empty part");
    if (++depth > kMostDepth) throw InputError("the key has more than {} parts", kMostDepth);
    node = &child_for_writing(*node, path.substr(begin, end - begin),
                              path.substr(0, std::max<std::size_t>(begin, 1) - 1));
    begin = end + 1;
  }
  value.key = node->key;
  *node = std::move(value);
}

void apply_override(Node& root, const std::string& assignment) {
  try {
    const auto equals = assignment.find('=');
    if (equals == std::string::npos) {
      throw InputError("write key.path=value, such as tokens.train_steps=100");
    }
    std::string path = trimmed(assignment.substr(0, equals));
    std::replace(path.begin(), path.end(), '[', '.');
    std::erase(path, ']');
    Node value = override_value(trimmed(assignment.substr(equals + 1)));
    mark_as_override(value);
    root.put_path(path, std::move(value));
  } catch (const InputError& error) {
    throw InputError("--set {}: {}", excerpt(Node::string(assignment)), error.what());
  }
}

std::string block_yaml(const Node& root) {
  std::string out;
  write_block(out, root, 0);
  return out;
}

std::string flow_yaml(const Node& node) {
  if (node.is_null()) return "null";
  if (node.is_scalar()) return node.quoted ? yaml_quote(node.text) : node.text;
  std::vector<std::string> items;
  items.reserve(node.children.size());
  for (const Node& child : node.children) {
    items.push_back((node.is_map() ? key_yaml(child) + ": " : "") + flow_yaml(child));
  }
  return node.is_map() ? "{" + join(items, ", ") + "}" : "[" + join(items, ", ") + "]";
}

std::string excerpt(const Node& node) {
  constexpr std::size_t kLongest = 120;
  std::string text = node.is_scalar() ? yaml_quote(node.text) : flow_yaml(node);
  if (text.size() <= kLongest) return text;
  std::size_t end = kLongest;
  while (end > 0 && utf8_length(std::string_view(text).substr(end)) == 0) --end;
  return text.substr(0, end) + "...";
}

}  // namespace anygrid::config
