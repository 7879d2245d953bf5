#include "vocabulary.hpp"

#include <array>

#include "anygrid/core/error.hpp"
#include "data/files/paths.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kMaxStages = 32;
constexpr std::array kFilesNamingTokens = {"tokenizer_config.json", "special_tokens_map.json"};

}  // namespace

void refuse_tokenizer(std::string_view what) {
  throw InputError(
      "{}, but anygrid runs only BPE tokenizers like those of GPT-2, Llama, Qwen, Mistral and "
      "Gemma. Use pre-tokenized input instead: write datatrove, Megatron or NumPy files with the "
      "tokenizer's own library, and name their folder as dataset_folder",
      what);
}

const Json& list_member(const Json& object, const char* key) {
  const Json& list = member(object, key);
  if (!list.is_array()) throw InputError("\"{}\" must be a list", key);
  return list;
}

const std::string& text_of(const Json& value, std::string_view what) {
  if (!value.is_string()) throw InputError("{} must be a string, not {:.60}", what, value.dump());
  return value.get_ref<const std::string&>();
}

bool flag(const Json& object, const char* key, bool absent) {
  const Json& value = member(object, key);
  if (value.is_null()) return absent;
  if (!value.is_boolean()) throw InputError("\"{}\" must be true or false", key);
  return value.get<bool>();
}

const std::string& type_of(const Json& object) {
  return text_of(member(object, "type"), "a \"type\"");
}

std::int32_t token_id(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > kMaxTokenId) {
    throw InputError("the token id {:.60} is not a whole number from 0 to the limit of {}",
                     value.dump(), kMaxTokenId);
  }
  return value.get<std::int32_t>();
}

std::vector<const Json*> steps_of(const Json& section, const char* key) {
  if (section.is_null()) return {};
  if (type_of(section) != "Sequence") return {&section};
  std::vector<const Json*> steps;
  for (const Json& item : list_member(section, key)) {
    const std::vector<const Json*> more = steps_of(item, key);
    steps.insert(steps.end(), more.begin(), more.end());
    if (steps.size() > kMaxStages) throw InputError("\"{}\" has over {} steps", key, kMaxStages);
  }
  return steps;
}

std::optional<std::pair<std::string_view, std::string_view>> halves_of(const Json& merge) {
  if (merge.is_array() && merge.size() == 2) {
    return {{text_of(merge[0], "half of a merge"), text_of(merge[1], "half of a merge")}};
  }
  const std::string_view pair = text_of(merge, "a merge");
  if (pair.starts_with("#version")) return {};
  const std::size_t space = pair.find(' ');
  if (space == std::string::npos) throw InputError("the merge {} has one half", merge.dump());
  return {{pair.substr(0, space), pair.substr(space + 1)}};
}

std::string prepend_scheme_of(const Json& step) {
  if (!flag(step, "add_prefix_space", true)) return "never";
  const Json& scheme = member(step, "prepend_scheme");
  return scheme.is_null() ? "always" : text_of(scheme, "\"prepend_scheme\"");
}

const Json& content_of(const Json& token) {
  return token.is_object() ? member(token, "content") : token;
}

NamedFiles read_files_naming_tokens(const std::string& path) {
  NamedFiles files;
  for (const char* name : kFilesNamingTokens) {
    const std::string beside = parent_folder(path) + "/" + name;
    if (is_file(beside)) files[name] = read_text_file(beside, kMaxTokenizerBytes);
  }
  return files;
}

// These files are optional and often edited by hand, so only an absurd one stops a run.
std::vector<std::string> named_tokens(const NamedFiles& files, const char* key,
                                      const std::string& origin) {
  std::vector<std::string> tokens;
  for (const char* name : kFilesNamingTokens) {
    if (!files.contains(name)) continue;
    const std::string& text = files.at(name);
    if (!Json::accept(text) || text[text.find_first_not_of(" \t\r\n\xef\xbb\xbf")] != '{') continue;
    const Json root = parse_json_object(text, fmt::format("{} beside {}", name, origin),
                                        {.most_values = kMaxTokenizerValues, .unique_keys = false});
    const Json& content = content_of(member(root, key));
    if (content.is_string()) tokens.push_back(content.get<std::string>());
  }
  return tokens;
}

}  // namespace anygrid
