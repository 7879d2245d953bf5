#include "anygrid/data/hub.hpp"

#include <cctype>
#include <cstdlib>
#include <cstring>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "core/files.hpp"
#include "paths.hpp"

namespace anygrid {
namespace {

/// As Python's os.path.expandvars: $NAME and ${NAME}, in one pass, unless the variable is unset.
std::string expand_variables(std::string path) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (std::size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const std::size_t brace = path[at + 1] == '{' ? path.find('}', at) : std::string::npos;
    const bool is_braced = brace != std::string::npos;
    std::size_t end = is_braced ? brace + 1 : at + 1;
    while (!is_braced && is_in_name(path[end])) ++end;
    const std::string name =
        is_braced ? path.substr(at + 2, brace - at - 2) : path.substr(at + 1, end - at - 1);
    const char* value = std::getenv(name.c_str());
    if (value != nullptr) path.replace(at, end - at, value);
    at = value != nullptr ? at + std::strlen(value) : end;
  }
  return path;
}

std::string hub_cache_folder() {
  const auto expand = [](const std::string& path) { return expand_variables(expand_user(path)); };
  const std::string caches = environment("XDG_CACHE_HOME").value_or("~/.cache");
  const std::string home = expand(environment("HF_HOME").value_or(caches + "/huggingface"));
  const std::string older = environment("HUGGINGFACE_HUB_CACHE").value_or(home + "/hub");
  return expand(environment("HF_HUB_CACHE").value_or(older));
}

bool is_hub_word(std::string_view word) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !word.empty() && word.size() <= 96 && word[0] != '.' && word[0] != '-' &&
         std::ranges::all_of(word, is_allowed);
}

/// The snapshot that `refs/main` names or, after a download by revision, the only one.
std::optional<std::string> main_snapshot(const std::string& repository) {
  const std::string snapshots = repository + "/snapshots";
  if (!is_folder(snapshots)) return {};
  if (is_file(repository + "/refs/main")) {
    std::string revision = read_text_file(repository + "/refs/main", 4096);
    revision.erase(revision.find_last_not_of(" \r\n") + 1);
    std::string folder = snapshots + "/" + revision;
    if (is_hub_word(revision) && is_folder(folder)) return folder;
  }
  const std::vector<std::string> all = list_folder(snapshots);
  if (all.size() == 1) return all.front();
  return {};
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_hub_word(name);
  return is_hub_word(name.substr(0, slash)) && is_hub_word(name.substr(slash + 1));
}

std::optional<std::string> find_in_hub_cache(const std::string& name, HubKind kind) {
  if (!is_hub_name(name)) return {};
  const std::string prefix =
      hub_cache_folder() + (kind == HubKind::model ? "/models--" : "/datasets--");
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
    return main_snapshot(prefix + std::string(name).replace(slash, 1, "--"));
  }
  // The hub moved its oldest models, such as gpt2, under an owner; configs still use either name.
  if (auto folder = main_snapshot(prefix + name)) return folder;
  return main_snapshot(prefix + "openai-community--" + name);
}

std::string hub_download_command(const std::string& name, HubKind kind) {
  return fmt::format("hf download {}{}", shell_quote(name),
                     kind == HubKind::model ? "" : " --repo-type dataset");
}

}  // namespace anygrid
