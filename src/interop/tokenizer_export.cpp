#include "tokenizer_export.hpp"

#include <set>

#include "data/tokenizer/vocabulary.hpp"

namespace anygrid::interop {
namespace {

/// The class that takes tokenizer.json as it is, by the name that versions 4 and 5 both know.
constexpr const char* kPlainClass = "PreTrainedTokenizerFast";

/// What Qwen2Tokenizer puts in the place of a file's rules.
constexpr std::string_view kQwenRules = R"json({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
      "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE"}})json";

/// Whether `value` has all that `wanted` has; its maps may have more keys.
bool fulfils(const Json& value, const Json& wanted) {
  if (wanted.is_array()) return value.is_array() && std::ranges::equal(value, wanted, fulfils);
  if (!wanted.is_object()) return value == wanted;
  for (const auto& [key, part] : wanted.items()) {
    if (!fulfils(member(value, key), part)) return false;
  }
  return true;
}

/// transformers adds every token that the settings mention to those of tokenizer.json, and would
/// then find it in texts where the run did not. Returns the tokens that are left out for that.
std::set<Json> keep_to_added_tokens(const StoredTokenizer& tokenizer, Json& settings) {
  std::set<Json> strays;
  const auto is_known = [&](const Json& token) {
    if (!tokenizer.added_token(token).is_null()) return true;
    strays.insert(content_of(token));
    return false;
  };
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (!member(settings, key).is_array()) continue;
    Json known = Json::array();
    for (const Json& token : settings[key]) {
      if (is_known(token)) known.push_back(content_of(token));
    }
    settings.erase(key);
    // Version 4 takes a list only under this name.
    if (!known.empty()) settings["additional_special_tokens"] = known;
  }
  for (const Json& token : member(settings, "added_tokens_decoder")) is_known(token);
  for (const auto& [token, id] : tokenizer.listed_tokens.items()) is_known(token);

  // With this key, transformers reads neither special_tokens_map.json nor added_tokens.json.
  Json& decoder = settings["added_tokens_decoder"] = Json::object();
  for (Json token : tokenizer.rules["added_tokens"]) {
    const std::string id = token["id"].dump();
    token.erase("id");
    decoder[id] = std::move(token);
  }
  return strays;
}

/// Chat templates need the named tokens, so these stay even if tokenizer.json does not add them.
void restate_named_tokens(const StoredTokenizer& tokenizer, Json& settings, Findings& findings) {
  // Where a key is absent, Qwen2Tokenizer makes up a token.
  for (const char* key : {"eos_token", "pad_token", "unk_token"}) settings.emplace(key, nullptr);
  for (const auto& [key, token] : settings.items()) {
    if (!key.ends_with("_token") || !content_of(token).is_string()) continue;
    token = Json(content_of(token));
    if (!tokenizer.added_token(token).is_null()) continue;
    findings.warnings.push_back(
        fmt::format("the tokenizer's {} {} is not among the added_tokens of its tokenizer.json; "
                    "unlike anygrid, transformers will never cut that text into other tokens",
                    excerpt(key), excerpt(token)));
  }
}

Json plain_settings(const StoredTokenizer& tokenizer, Index trained_length, Findings& findings) {
  Json settings = tokenizer.settings;
  settings["tokenizer_class"] = kPlainClass;
  // Each of these lets some version depart from tokenizer.json.
  for (const char* key : {"add_bos_token", "add_eos_token", "auto_map", "fast_tokenizer_files",
                          "fix_mistral_regex", "from_slow", "split_special_tokens"}) {
    settings.erase(key);
  }
  settings["add_prefix_space"] =
      member(member(tokenizer.rules, "pre_tokenizer"), "add_prefix_space") == true;
  settings["clean_up_tokenization_spaces"] = false;
  // Version 4 would add token_type_ids, which its own generate() refuses.
  settings["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  const Json longest = member(settings, "model_max_length");
  if (longest.is_number() && longest < trained_length)
    settings["model_max_length"] = trained_length;
  // "No limit" is an integer too large for us to write back.
  if (longest.is_number() && longest > 1e18) settings.erase("model_max_length");

  restate_named_tokens(tokenizer, settings, findings);
  if (const std::set<Json> strays = keep_to_added_tokens(tokenizer, settings); !strays.empty()) {
    findings.warnings.push_back(
        fmt::format("the files beside tokenizer.json add {}, which it lacks; anygrid takes these "
                    "for plain text, and so does the export",
                    excerpt(strays)));
  }
  return settings;
}

}  // namespace

bool suits_qwen2(const StoredTokenizer& tokenizer) {
  if (tokenizer.files.empty()) return true;
  if (!tokenizer.is_runnable) {
    const Json& name = member(tokenizer.settings, "tokenizer_class");
    if (name == "Qwen2Tokenizer" || name == "Qwen2TokenizerFast") return true;
    if (name.is_null() && !tokenizer.files.contains("tokenizer.json")) {
      return tokenizer.files.contains("vocab.json");
    }
  }
  const Json& model = member(tokenizer.rules, "model");
  return fulfils(tokenizer.rules, Json::parse(kQwenRules)) &&
         member(model, "ignore_merges") != true && member(model, "byte_fallback") != true &&
         member(model, "unk_token").is_null();
}

NamedFiles export_tokenizer(const StoredTokenizer& tokenizer, Index trained_length, Json& config,
                            Findings& findings) {
  NamedFiles files = tokenizer.files;
  if (tokenizer.is_runnable) {
    files["tokenizer_config.json"] =
        plain_settings(tokenizer, trained_length, findings).dump(2) + "\n";
  } else if (member(tokenizer.settings, "tokenizer_class").is_null()) {
    // transformers would take the class of the model's family.
    if (files.contains("tokenizer.json")) config["tokenizer_class"] = kPlainClass;
  }
  return files;
}

}  // namespace anygrid::interop
