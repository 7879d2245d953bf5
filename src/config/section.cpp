#include "section.hpp"

#include <algorithm>
#include <numeric>

#include "core/strings.hpp"
#include "keys.hpp"

namespace anygrid::config {
namespace {

constexpr std::size_t kMostProblems = 100;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + static_cast<std::size_t>(letter != b[j - 1]);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

/// Low for a typo, and for a name that was only shortened or lengthened.
std::size_t unlikeness(const std::string& written, const std::string& known) {
  const std::size_t distance = edit_distance(written, known);
  const bool nested =
      std::min(written.size(), known.size()) >= 4 &&
      (known.find(written) != std::string::npos || written.find(known) != std::string::npos);
  return nested ? std::min(4 * distance, 8 + distance / 4) : 4 * distance;
}

/// The names that may stand directly under `parent`.
std::vector<std::string> names_under(const Keys& keys, const std::string& parent) {
  std::vector<std::string> names;
  for (const Key& key : keys) {
    for (const std::string& name : {key.name, key.alias}) {
      if (name.empty() || !name.starts_with(parent)) continue;
      names.push_back(name.substr(parent.size(), name.find('.', parent.size()) - parent.size()));
    }
  }
  return names;
}

/// "data_stages.3.data.seed" as "data.seed", so that a note about many stages is made once.
std::string generic_name(const std::string& name) {
  constexpr std::string_view kStages = "data_stages.";
  const std::size_t end = name.find('.', kStages.size());
  return name.starts_with(kStages) && end != std::string::npos ? name.substr(end + 1) : name;
}

void add_once(std::vector<std::string>& lines, std::string line) {
  if (std::ranges::find(lines, line) == lines.end()) lines.push_back(std::move(line));
}

}  // namespace

void add_ignored(Keys& keys, const std::string& prefix, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    keys.push_back({.name = prefix + name, .field = deferred(), .use = Key::Use::ignored});
  }
}

Key refused(std::string name, const std::string& reason, const std::string& neutral) {
  const auto read = [=](const Node& node) {
    if (!says_off(node) && lower_case(node.text) != neutral) throw InputError("{}", reason);
  };
  return {.name = std::move(name), .field = {read}, .meaning = reason, .use = Key::Use::refused};
}

Node write_keys(const Keys& keys) {
  Node tree;
  for (const Key& key : keys) {
    if (key.field.write) tree.put_path(key.name, key.field.write());
  }
  return tree;
}

Section::Section(Source& source, std::string prefix, Keys keys, const Node* node)
    : source_(source), prefix_(std::move(prefix)), keys_(std::move(keys)), top_(node) {
  if (node != nullptr) read_map(*node, "");
}

void Section::read_map(const Node& map, const std::string& path) {
  if (map.is_null()) return;
  if (!map.is_map()) {
    const std::string name = prefix_ + path;
    failed_.insert(path);
    report(&map, fmt::format("{} is {}: expected lines of \"key: value\", such as {}",
                             name.empty() ? "the config" : name.substr(0, name.size() - 1),
                             excerpt(map), names_under(keys_, path).front()));
    return;
  }
  const std::vector<std::string> known = names_under(keys_, path);
  for (const Node& entry : map.children) {
    const std::string name = path + entry.key;
    const auto key = std::ranges::find_if(keys_, [&](const Key& candidate) {
      return candidate.name == name || candidate.alias == name;
    });
    if (std::ranges::find(known, entry.key) == known.end()) {
      report_unknown(entry, path);
    } else if (key != keys_.end()) {
      read_key(*key, entry, name);
    } else {
      read_map(entry, name + ".");
    }
  }
}

void Section::read_key(const Key& key, const Node& value, const std::string& path) {
  if (has(key.name)) {
    const Node& earlier = *given_[key.name];
    if (value.is_null() || earlier.line == Node::kOverride) return;
    if (value.line != Node::kOverride && flow_yaml(value) != flow_yaml(earlier)) {
      problem(key.name, fmt::format("it is also given as {}, as {}; keep one of them",
                                    prefix_ + path, excerpt(value)));
      return;
    }
  }
  given_[key.name] = &value;
  if (value.is_null() && !key.field.reads_null) return;
  if (key.use == Key::Use::ignored) source_.ignored.insert(generic_name(prefix_ + key.name));
  try {
    key.field.read(value);
  } catch (const InputError& error) {
    failed_.insert(key.name);
    report(&value, fmt::format("{} is {}: {}", prefix_ + path, excerpt(value), error.what()));
  }
}

void Section::report_unknown(const Node& entry, const std::string& parent) {
  if (source_.findings.problems.size() > kMostProblems) return;
  const std::string written = lower_case(entry.key.substr(0, 64));
  const std::vector<std::string> known = names_under(keys_, parent);
  const std::string nearest = std::ranges::min(
      known, {}, [&](const std::string& name) { return unlikeness(written, name); });
  const std::string place = prefix_ + parent;
  const bool is_typo = edit_distance(written, nearest) <= 2;
  if (place.empty() && entry.anchored && !is_typo) {
    source_.ignored.insert(excerpt(Node::plain(entry.key)));  // It only holds anchors.
    return;
  }
  std::string remedy = "the nearest known key is " + place + nearest;
  for (const Key& key : all_keys()) {
    if (is_typo || !("." + key.name).ends_with("." + written)) continue;
    remedy = fmt::format("it belongs at {}, with one level of indentation for each dot", key.name);
    break;
  }
  // Text copied from a web page has these, and YAML takes them for letters.
  if (written.find("\u00a0") != std::string::npos) remedy = "replace its no-break spaces";
  report(&entry,
         fmt::format("unknown key {}; {}", excerpt(Node::plain(place + entry.key)), remedy));
}

void Section::report(const Node* where, const std::string& message) {
  std::vector<std::string>& problems = source_.findings.problems;
  if (problems.size() > kMostProblems) return;
  std::string place = source_.name;
  if (where != nullptr && where->line == Node::kOverride) place = "--set";
  if (where != nullptr && where->line > 0 && source_.has_lines) {
    place += fmt::format(", line {}", where->line);
  }
  problems.push_back(problems.size() < kMostProblems ? place + ": " + message
                                                     : source_.name + ": and more");
}

const Node* Section::node(const std::string& key) const {
  const auto found = given_.find(key);
  return found == given_.end() || failed_.contains(key) ? nullptr : found->second;
}

bool Section::has(const std::string& key) const {
  const Node* value = node(key);
  return value != nullptr && !value->is_null();
}

bool Section::failed(const std::string& start) const {
  return std::ranges::any_of(failed_, [&](const std::string& key) {
    const bool is_parent = key.empty() || (key.ends_with('.') && start.starts_with(key));
    return is_parent || key.starts_with(start);
  });
}

void Section::require(const std::string& key, std::string_view what) {
  if (has(key) || failed(key)) return;
  failed_.insert(key);
  report(prefix_.empty() ? nullptr : top_,
         fmt::format("{}{} is missing; give {}", prefix_, key, what));
}

void Section::problem(const std::string& key, std::string_view message) {
  const auto found = given_.find(key);
  const Node* value = found == given_.end() ? nullptr : found->second;
  const bool shown = value != nullptr && value->children.empty();
  failed_.insert(key);
  report(value,
         fmt::format("{}{}{}: {}", prefix_, key, shown ? " is " + excerpt(*value) : "", message));
}

void Section::note(const std::string& key, std::string_view message) const {
  add_once(source_.findings.notes, fmt::format("{}: {}", generic_name(prefix_ + key), message));
}

void Section::warn(const std::string& key, std::string_view message) const {
  add_once(source_.findings.warnings, fmt::format("{}: {}", generic_name(prefix_ + key), message));
}

}  // namespace anygrid::config
