// Which files make up a tokenizer. Checkpoints carry them, and exports write them out.
#include <unistd.h>

#include <array>

#include "anygrid/core/text.hpp"
#include "data/files/paths.hpp"
#include "data/tokenizer/vocabulary.hpp"
#include "location.hpp"
#include "stored_tokenizer.hpp"

namespace anygrid {
namespace {

constexpr const char* kTemplateFolder = "additional_chat_templates";
constexpr std::string_view kTemplatePrefix = "chat_template.";

constexpr std::array kVocabularyFiles = {
    "tokenizer.json", "tokenizer.model",         "vocab.json",     "vocab.txt",
    "spiece.model",   "sentencepiece.bpe.model", "tiktoken.model", "tekken.json"};
constexpr std::array kSettingsFiles = {
    "merges.txt",          "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "chat_template.json",    "generation_config.json"};

bool is_vocabulary_file(std::string_view name) {
  return std::ranges::count(kVocabularyFiles, name) > 0 || name.starts_with("tokenizer.model.") ||
         name.ends_with(".tiktoken");
}

bool is_settings_file(std::string_view name) {
  return std::ranges::count(kSettingsFiles, name) > 0 ||
         (name.starts_with("tokenization_") && name.ends_with(".py"));
}

/// The names to try in a folder, which may let us read files but not list them.
std::vector<std::string> names_to_try(const std::string& folder) {
  std::vector<std::string> names;
  if (access(folder.c_str(), R_OK) != 0) {
    names.assign(kVocabularyFiles.begin(), kVocabularyFiles.end());
    names.insert(names.end(), kSettingsFiles.begin(), kSettingsFiles.end());
    return names;
  }
  for (const std::string& path : list_folder(folder)) names.emplace_back(base_name(path));
  return names;
}

bool is_named_template(const std::string& name) {
  return name.starts_with(kTemplatePrefix) &&
         name.substr(kTemplatePrefix.size()).ends_with(".jinja");
}

NamedFiles files_in_folder(const std::string& folder) {
  NamedFiles files;
  const auto add = [&](const std::string& name, const std::string& path) {
    if (is_file(path)) files[name] = read_text_file(path, kMaxTokenizerBytes);
  };
  const bool has_json = is_file(folder + "/tokenizer.json");
  for (const std::string& name : names_to_try(folder)) {
    // transformers may prefer this to the tokenizer.json that the run used.
    if (name == "tekken.json" && has_json) continue;
    if (is_vocabulary_file(name) || is_settings_file(name)) add(name, folder + "/" + name);
  }
  if (!is_folder(folder + "/" + kTemplateFolder)) return files;
  for (const std::string& path : list_folder(folder + "/" + kTemplateFolder)) {
    if (path.ends_with(".jinja")) add(fmt::format("{}{}", kTemplatePrefix, base_name(path)), path);
  }
  return files;
}

/// Under a name of its own, a file's neighbours may describe another tokenizer. As in training,
/// they only name those special tokens that it has.
NamedFiles files_of_lone_tokenizer(const std::string& path) {
  const char* name = path.ends_with(".model") ? "tokenizer.model" : "tokenizer.json";
  NamedFiles files{{name, read_text_file(path, kMaxTokenizerBytes)}};
  const NamedFiles neighbours = read_files_naming_tokens(path);
  Json tokens;
  for (const char* key : {"bos_token", "eos_token", "pad_token"}) {
    for (const std::string& token : named_tokens(neighbours, key, path)) {
      if (files[name].find(json_quote(token)) != std::string::npos) tokens.emplace(key, token);
    }
  }
  if (!tokens.empty()) files["special_tokens_map.json"] = tokens.dump(2) + "\n";
  return files;
}

/// `bytes` as byte-level BPE without merges, in which each byte has a printable character.
std::string bytes_tokenizer_json() {
  const Json vocabulary = byte_alphabet();
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", false}};
  const Json model = {{"type", "BPE"}, {"merges", Json::array()}, {"vocab", vocabulary}};
  const Json tokenizer = {{"version", "1.0"},
                          {"added_tokens", Json::array()},
                          {"pre_tokenizer", byte_level},
                          {"decoder", byte_level},
                          {"model", model}};
  return tokenizer.dump(2) + "\n";
}

}  // namespace

NamedFiles tokenizer_files(const std::string& name) {
  if (name.empty() || name == "bytes") return {};
  // Token files need no tokenizer, so one that is out of reach is merely unknown.
  std::string path;
  bool is_lone_file = false;
  const auto look = [&] {
    path = interop::local_path(name);
    is_lone_file = !is_folder(path + "/.");
  };
  if (!Findings().attempt(look) || !exists(path)) return {};
  if (is_lone_file && !is_vocabulary_file(base_name(path))) return files_of_lone_tokenizer(path);
  const std::string folder = is_lone_file ? parent_folder(path) : path;
  return interop::holds_tokenizer(folder) ? files_in_folder(folder) : NamedFiles();
}

namespace interop {

bool holds_tokenizer(const std::string& folder) {
  return std::ranges::any_of(names_to_try(folder), [&](const std::string& name) {
    return is_vocabulary_file(name) && is_file(folder + "/" + name);
  });
}

NamedFiles tokenizer_files_of(const std::string& name) {
  if (name == "bytes") return {{"tokenizer.json", bytes_tokenizer_json()}};
  return tokenizer_files(name);
}

NamedFiles tokenizer_files_of(const StoredModel& model) {
  const std::string& name = model.model().tokenizer;
  NamedFiles files = model.tokenizer();
  if (!files.contains("tokenizer.json")) return files.empty() ? tokenizer_files_of(name) : files;
  if (name.ends_with(".model") && !Json::accept(files["tokenizer.json"])) {
    files["tokenizer.model"] = files.extract("tokenizer.json").mapped();
    return files;
  }
  NamedFiles outside;
  Findings().attempt([&] { outside = tokenizer_files(name); });
  if (outside["tokenizer.json"] != files["tokenizer.json"]) return files;
  const bool is_lone = files.size() == 1;
  for (const auto& [file, contents] : outside) {
    if (is_named_template(file) || (is_lone && file == "special_tokens_map.json")) {
      files.emplace(file, contents);
    }
  }
  return files;
}

std::string place_in_folder(const std::string& name) {
  if (!is_named_template(name)) return name;
  return fmt::format("{}/{}", kTemplateFolder, name.substr(kTemplatePrefix.size()));
}

}  // namespace interop
}  // namespace anygrid
