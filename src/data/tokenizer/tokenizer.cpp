#include "anygrid/data/tokenizer.hpp"

#include <bit>

#include "anygrid/core/error.hpp"
#include "anygrid/core/hash.hpp"
#include "anygrid/data/hub.hpp"
#include "characters.hpp"
#include "data/files/paths.hpp"
#include "detokenizer.hpp"
#include "encoder.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace anygrid {
namespace {

constexpr const char* kMainFile = "tokenizer.json";

TokenizerTables bytes_tables() {
  TokenizerTables tables{.is_bytes = true, .fingerprint = hash_text("bytes")};
  tables.facts = describe_bytes();
  for (int byte = 0; byte < 256; ++byte) {
    tables.texts.emplace_back(1, static_cast<char>(byte));
    tables.word_ids.emplace(tables.texts.back(), byte);
    tables.is_special.push_back(false);
  }
  return tables;
}

std::string find_tokenizer_file(const std::string& name) {
  if (name.empty()) {
    throw InputError(
        "text needs a tokenizer. Set tokenizer.tokenizer_name_or_path to `bytes`, a tokenizer.json "
        "or a hub name.");
  }
  const PathKind kind = path_kind(name);
  if (kind == PathKind::folder && exists(name + "/tokenizer.json")) return name + "/tokenizer.json";
  const bool is_sentencepiece =
      kind == PathKind::folder
          ? is_file(name + "/tokenizer.model") || is_file(name + "/spiece.model")
          : kind == PathKind::file && name.ends_with(".model");
  if (is_sentencepiece) {
    throw InputError(
        "the tokenizer {} is a SentencePiece tokenizer.model, but anygrid runs only a "
        "tokenizer.json. transformers' `AutoTokenizer.from_pretrained(...).save_pretrained(...)` "
        "writes one. Or use pre-tokenized input, named as dataset_folder.",
        name);
  }
  if (kind == PathKind::file || kind == PathKind::other) return name;
  const std::optional<std::string> snapshot = find_in_hub_cache(name);
  if (snapshot && is_file(*snapshot + "/tokenizer.json")) return *snapshot + "/tokenizer.json";
  if (kind == PathKind::folder) {
    throw InputError(
        "the tokenizer folder {} holds no tokenizer.json. transformers' `save_pretrained` writes "
        "one.",
        name);
  }
  if (!is_hub_name(name) || name.ends_with(".json")) {
    throw InputError("the tokenizer {} does not exist. Name a tokenizer.json, or `bytes`.", name);
  }
  throw InputError(
      "the tokenizer {} is neither a local path nor in the Hugging Face cache. Download it with "
      "`{} tokenizer.json tokenizer_config.json`.",
      name, hub_download_command(name));
}

std::optional<std::int32_t> find_token(const TokenizerTables& tables, std::string_view token) {
  const std::string text(token);
  if (tables.added_ids.contains(text)) return tables.added_ids.at(text);
  std::string key = text;
  if (tables.characters) {
    mark_spaces(text, false, key);
  } else if (!tables.is_bytes) {
    key = bytes_of_spelling(text).value_or(text);
  }
  if (tables.word_ids.contains(key)) return tables.word_ids.at(key);
  if (tables.word_ids.contains(text)) return tables.word_ids.at(text);
  return {};
}

}  // namespace

void AddedTokens::add(std::string_view content, const AddedToken& token) {
  first_bytes_.set(content[0] & 0xff);
  Index node = 0;
  for (const char byte : content) {
    node = edges_.try_emplace(node * 256 + (byte & 0xff), std::ssize(nodes_)).first->second;
    if (node == std::ssize(nodes_)) nodes_.emplace_back();
  }
  if (nodes_[node].id == kNoToken) nodes_[node] = token;
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text, Index from) const {
  if (edges_.empty()) return {};
  for (Index begin = from; begin < std::ssize(text); ++begin) {
    if (!first_bytes_[text[begin] & 0xff]) continue;
    std::optional<Match> longest;
    for (Index end = begin, node = 0; end < std::ssize(text); ++end) {
      const auto edge = edges_.find(node * 256 + (text[end] & 0xff));
      if (edge == edges_.end()) break;
      node = edge->second;
      if (nodes_[node].id != kNoToken) longest = {{begin, end + 1}, nodes_[node]};
    }
    if (longest) return longest;
  }
  return {};
}

Merges::Merges(std::size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {}

std::size_t Merges::slot_of(std::int32_t left, std::int32_t right) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = mix(static_cast<std::uint64_t>(left) << 32U | right) & mask;
  while (slots_[slot].merged != kNoToken &&
         (slots_[slot].left != left || slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

// Printable bytes stand for themselves; the other 68 are, in order, U+0100 and up.
std::optional<std::string> bytes_of_spelling(std::string_view spelling) {
  if (valid_utf8_prefix(spelling) < spelling.size()) return {};
  std::string bytes;
  while (!spelling.empty()) {
    char32_t code = take_character(spelling);
    if (code < '!' || (code > '~' && code < 161) || code == 173 || code >= 0x100 + 68) return {};
    if (code >= 0x100) {
      const char32_t hidden = code - 0x100;
      code = hidden <= ' ' ? hidden : (hidden < 67 ? hidden - '!' + 127 : 173);
    }
    bytes += static_cast<char>(code);
  }
  return bytes;
}

Tokenizer::Tokenizer(TokenizerTables tables)
    : tables_(std::make_shared<const TokenizerTables>(std::move(tables))) {}

Tokenizer Tokenizer::load(const std::string& name, const NamedFiles& copy) {
  if (name == "bytes") return Tokenizer(bytes_tables());
  std::string file;
  try {
    file = find_tokenizer_file(name);
  } catch (const InputError&) {
    if (!copy.contains(kMainFile)) throw;
    return from_files(copy, "the checkpoint's copy of " + name);
  }
  NamedFiles files{{kMainFile, read_text_file(file, kMaxTokenizerBytes)}};
  files.merge(read_files_naming_tokens(file));
  return from_files(files, file);
}

Tokenizer Tokenizer::from_files(const NamedFiles& files, const std::string& origin) {
  TokenizerTables tables = parse_tokenizer_json(files, origin);
  // Unlike a description, the tables also find a token by its text, such as a newline.
  for (const std::string& eos : named_tokens(files, "eos_token", origin)) {
    tables.facts.eos = find_token(tables, eos);
    if (tables.facts.eos) break;
  }
  return Tokenizer(std::move(tables));
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, bool add_special) const {
  if (const std::size_t valid = valid_utf8_prefix(text); valid < text.size()) {
    throw InputError("the text is not valid UTF-8 at byte {}. Convert it with iconv.", valid);
  }
  std::vector<std::int32_t> tokens;
  if (add_special) tokens = tables_->prefix;
  Encoder(*tables_, std::ssize(text)).encode(text, tokens);
  if (add_special) tokens.insert(tokens.end(), tables_->suffix.begin(), tables_->suffix.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens, bool skip_special) const {
  std::string text;
  Detokenizer detokenizer(*this, skip_special, true);
  for (const std::int32_t token : tokens) detokenizer.add(token, text);
  detokenizer.finish(text);
  return text;
}

Index Tokenizer::vocabulary_size() const {
  return std::ssize(tables_->texts);
}

std::optional<std::int32_t> Tokenizer::find(std::string_view token) const {
  return find_token(*tables_, token);
}

std::optional<std::int32_t> Tokenizer::eos() const {
  return tables_->facts.eos;
}

std::optional<std::int32_t> Tokenizer::bos() const {
  if (tables_->facts.bos || tables_->prefix.size() != 1) return tables_->facts.bos;
  return tables_->prefix[0];
}

}  // namespace anygrid
