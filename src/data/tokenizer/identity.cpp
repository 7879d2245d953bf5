#include "identity.hpp"

#include <unordered_set>

#include "anygrid/core/error.hpp"
#include "anygrid/core/hash.hpp"
#include "core/strings.hpp"
#include "sentencepiece_model.hpp"
#include "tokenizer_tables.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace anygrid {
namespace {

/// Such as <s>, <|im_end|> and [control_12]: variants of a tokenizer give them new names.
bool is_in_brackets(std::string_view token) {
  return token.size() > 2 && ((token.front() == '<' && token.back() == '>') ||
                              (token.front() == '[' && token.back() == ']'));
}

std::uint64_t hash_vocabulary(const IdsBySpelling& ids,
                              const std::unordered_set<std::string>& left_out = {}) {
  std::uint64_t sum = 0;
  for (const auto& [token, id] : ids) {
    if (!is_in_brackets(token) && !left_out.contains(token)) sum += combine(id, hash_text(token));
  }
  return sum;
}

/// The special tokens of several characters that no merge makes, so that text never gives them.
std::unordered_set<std::string> control_tokens(const Json& root) {
  std::unordered_set<std::string> tokens;
  for (const Json& item : member(root, "added_tokens")) {
    const std::string& content = text_of(member(item, "content"), "an added token's \"content\"");
    if (flag(item, "special") && utf8_length(content) < std::ssize(content)) tokens.insert(content);
  }
  for (const Json& merge : member(member(root, "model"), "merges")) {
    if (const auto halves = halves_of(merge))
      tokens.erase(std::string(halves->first).append(halves->second));
  }
  return tokens;
}

bool is_unset(const Json& value) {
  return value.is_null() || value == false || value == 0 || value == Json("");
}

/// A normalizer or a pre-tokenizer, in one form for all versions of the `tokenizers` library.
std::uint64_t hash_step(std::uint64_t hash, Json step) {
  if (type_of(step) == "ByteLevel") step["use_regex"] = flag(step, "use_regex", true);
  if (type_of(step) == "Metaspace") {
    step["prepend_scheme"] = prepend_scheme_of(step);
    step["split"] = flag(step, "split", true);
    step.erase("add_prefix_space");
  }
  for (const auto& [key, value] : step.items()) {
    if (is_unset(value) || key == "trim_offsets" || key == "str_rep") continue;
    hash = combine(combine(hash, hash_text(key)), hash_text(value.dump()));
  }
  return hash;
}

std::uint64_t hash_rules(const Json& root) {
  std::uint64_t hash = 0;
  for (const Json* step : steps_of(member(root, "normalizer"), "normalizers"))
    hash = hash_step(hash, *step);
  for (const Json* step : steps_of(member(root, "pre_tokenizer"), "pretokenizers"))
    hash = hash_step(hash, *step);
  const Json& model = member(root, "model");
  for (const char* key : {"byte_fallback", "ignore_merges"})
    hash = combine(hash, flag(model, key) ? 1 : 0);
  for (const Json& merge : member(model, "merges")) {
    if (const auto halves = halves_of(merge))
      hash = combine(combine(hash, hash_text(halves->first)), hash_text(halves->second));
  }
  return hash;
}

/// A map of tokens to ids, or Unigram's list of tokens and scores.
IdsBySpelling ids_in(const Json& vocabulary) {
  if (!vocabulary.is_structured() || vocabulary.empty())
    throw InputError("\"vocab\" must map tokens to ids");
  IdsBySpelling ids(vocabulary.size());
  if (vocabulary.is_object()) {
    for (const auto& [token, id] : vocabulary.items()) ids.emplace(token, token_id(id));
  } else {
    for (std::int32_t id = 0; const Json& item : vocabulary)
      ids[text_of(item.at(0), "a token")] = id++;
  }
  return ids;
}

Json parse_file(const NamedFiles& files, const std::string& name) {
  return parse_json_object(files.at(name), name, {.most_values = kMaxTokenizerValues});
}

/// Without a tokenizer.json, transformers lists the added tokens in either of two other files.
void add_listed_tokens(const NamedFiles& files, IdsBySpelling& ids) {
  if (files.contains("added_tokens.json")) {
    const Json added = parse_file(files, "added_tokens.json");
    for (const auto& [token, id] : added.items()) ids[token] = token_id(id);
  }
  if (!files.contains("tokenizer_config.json")) return;
  const Json config = parse_file(files, "tokenizer_config.json");
  for (const auto& [id, token] : member(config, "added_tokens_decoder").items())
    ids[text_of(member(token, "content"), "a token")] = token_id(Json::parse(id));
}

/// `ids` include the added tokens.
TokenizerFacts facts_of(const TokenizerHash& hash, const IdsBySpelling& ids,
                        const NamedFiles& files, const std::string& origin) {
  const auto named_id = [&](const char* key) -> std::optional<std::int32_t> {
    for (const std::string& token : named_tokens(files, key, origin)) {
      if (ids.contains(token)) return ids.at(token);
    }
    return {};
  };
  Index size = 0;
  for (const auto& [token, id] : ids) size = std::max<Index>(size, id + 1);
  return {hash, size, named_id("bos_token"), named_id("eos_token"), named_id("pad_token")};
}

TokenizerFacts describe_bare_vocabulary(IdsBySpelling ids, const NamedFiles& files) {
  const TokenizerHash hash{hash_vocabulary(ids)};
  add_listed_tokens(files, ids);
  return facts_of(hash, ids, files, "the tokenizer");
}

TokenizerFacts describe_sentencepiece_model(const NamedFiles& files) {
  const SentencePieceModel model = parse_sentencepiece_model(files.at("tokenizer.model"));
  TokenizerFacts facts = describe_bare_vocabulary(model.pieces, files);
  const Range ids{0, std::ssize(model.pieces)};
  if (!facts.bos && ids.contains(model.bos)) facts.bos = model.bos;
  if (!facts.eos && ids.contains(model.eos)) facts.eos = model.eos;
  if (!facts.pad && ids.contains(model.pad)) facts.pad = model.pad;
  return facts;
}

}  // namespace

std::string TokenizerHash::text() const {
  return fmt::format("{:016x}", vocabulary) + (rules ? fmt::format("-{:016x}", *rules) : "");
}

std::optional<TokenizerHash> TokenizerHash::from_text(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '-');
  const TokenizerHash hash{
      parse_number<std::uint64_t>(parts[0], 16).value_or(0),
      parts.size() > 1 ? parse_number<std::uint64_t>(parts[1], 16) : std::nullopt};
  if (hash.text() != text) return {};
  return hash;
}

TokenizerFacts describe_tokenizer_json(const Json& root, const NamedFiles& files,
                                       const std::string& origin) {
  IdsBySpelling ids = ids_in(member(member(root, "model"), "vocab"));
  const TokenizerHash hash{hash_vocabulary(ids, control_tokens(root)), hash_rules(root)};
  // Like the library, this numbers new tokens in order, whatever ids the file gives them.
  auto next_id = static_cast<std::int32_t>(member(member(root, "model"), "vocab").size());
  for (const Json& item : member(root, "added_tokens")) {
    const std::string& content = text_of(member(item, "content"), "an added token's \"content\"");
    if (content.empty()) continue;
    next_id = std::max(next_id, ids.try_emplace(content, next_id).first->second + 1);
  }
  TokenizerFacts facts = facts_of(hash, ids, files, origin);
  const auto steps = steps_of(member(root, "pre_tokenizer"), "pretokenizers");
  facts.is_byte_level = !steps.empty() && type_of(*steps.back()) == "ByteLevel";
  return facts;
}

IdsBySpelling byte_alphabet() {
  IdsBySpelling ids;
  for (char32_t code = 0; ids.size() < 256; ++code) {
    std::string spelling;
    append_character(spelling, code);
    if (const auto byte = bytes_of_spelling(spelling)) ids[spelling] = byte->front() & 0xff;
  }
  return ids;
}

TokenizerFacts describe_bytes() {
  return describe_bare_vocabulary(byte_alphabet(), {});
}

std::optional<TokenizerFacts> describe_tokenizer(const NamedFiles& files) {
  try {
    if (files.contains("tokenizer.json"))
      return describe_tokenizer_json(parse_file(files, "tokenizer.json"), files, "the tokenizer");
    if (files.contains("tokenizer.model")) return describe_sentencepiece_model(files);
    if (!files.contains("vocab.json")) return {};
    return describe_bare_vocabulary(ids_in(parse_file(files, "vocab.json")), files);
  } catch (const InputError&) {
    return {};
  } catch (const Json::exception&) {
    return {};
  }
}

const TokenizerFacts& describe_tokenizer(const Tokenizer& tokenizer) {
  return tokenizer.tables().facts;
}

}  // namespace anygrid
