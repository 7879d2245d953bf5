#include "stored_tokenizer.hpp"

#include "data/tokenizer/vocabulary.hpp"

namespace anygrid::interop {
namespace {

/// What the common tokenizer classes of transformers assume where their files are silent.
constexpr std::string_view kClassDefaults = R"({
  "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>",
                     "padding_side": "left"},
  "GemmaTokenizer": {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
                     "pad_token": "<pad>", "padding_side": "left"},
  "GPT2Tokenizer": {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                    "unk_token": "<|endoftext|>"},
  "GPTNeoXTokenizer": {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                       "unk_token": "<|endoftext|>", "pad_token": "<|padding|>"},
  "Qwen2Tokenizer": {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
                     "pad_token": "<|endoftext|>"}})";

constexpr Index kEndOfTextInGpt2 = 50256;

}  // namespace

StoredTokenizer::StoredTokenizer(NamedFiles stored) : files(std::move(stored)) {
  rules = parsed("tokenizer.json");
  if (rules["model"].is_object()) {
    for (const char* key : {"vocab", "merges"}) rules["model"].erase(key);
  }
  if (!rules["added_tokens"].is_array()) rules["added_tokens"] = Json::array();
  for (std::size_t i = 0; i < rules["added_tokens"].size(); ++i) {
    const Json& content = member(rules["added_tokens"][i], "content");
    if (content.is_string()) added_.emplace(content.get<std::string>(), i);
  }
  generation = parsed("generation_config.json");
  listed_tokens = parsed("added_tokens.json");
  settings = parsed("tokenizer_config.json");
  add_mapped_tokens();
  add_class_defaults();

  NamedFiles completed = files;
  completed["tokenizer_config.json"] = settings.dump();
  const auto load = [&] {
    const Tokenizer tokenizer = Tokenizer::from_files(completed, "the tokenizer");
    facts = describe_tokenizer(tokenizer);
    facts->bos = tokenizer.bos();
  };
  is_runnable = files.contains("tokenizer.json") && Findings().attempt(load);
  if (!is_runnable) facts = describe_tokenizer(completed);
}

Json StoredTokenizer::parsed(const std::string& name) {
  Json object = Json::object();
  if (!files.contains(name)) return object;
  Findings reading;
  reading.attempt([&] {
    object = parse_json_object(files.at(name), name,
                               {.most_values = kMaxTokenizerValues, .unique_keys = false});
  });
  faults.insert(faults.end(), reading.problems.begin(), reading.problems.end());
  return object;
}

const Json& StoredTokenizer::added_token(const Json& token) const {
  static const Json kNone;
  const Json& content = content_of(token);
  const auto found = content.is_string() ? added_.find(content.get<std::string>()) : added_.end();
  return found == added_.end() ? kNone : rules["added_tokens"][found->second];
}

std::optional<std::string> StoredTokenizer::special_token(Index id) const {
  for (const auto& [content, place] : added_) {
    const Json& token = rules["added_tokens"][place];
    if (member(token, "id") == id && member(token, "special") == true) return content;
  }
  return {};
}

/// As in training, tokenizer_config.json comes first if the tokenizer has the token that it names.
void StoredTokenizer::add_mapped_tokens() {
  const Json mapped = parsed("special_tokens_map.json");
  for (const auto& [key, token] : mapped.items()) {
    const Json& stated = member(settings, key);
    const bool is_better = added_token(stated).is_null() && !added_token(token).is_null();
    if (stated.is_null() || is_better) settings[key] = token;
  }
}

void StoredTokenizer::add_class_defaults() {
  const Json& stated = member(settings, "tokenizer_class");
  std::string name = stated.is_string() ? stated.get<std::string>() : "";
  if (name.ends_with("Fast")) name.resize(name.rfind("Fast"));
  // GPT-2's own files name neither a class nor a token.
  if (name.empty() && member(added_token("<|endoftext|>"), "id") == kEndOfTextInGpt2) {
    name = "GPT2Tokenizer";
  }
  const Json defaults = Json::parse(kClassDefaults).value(name, Json::object());
  for (const auto& [key, value] : defaults.items()) {
    if (!key.ends_with("_token") || !added_token(value).is_null()) settings.emplace(key, value);
  }
}

}  // namespace anygrid::interop
