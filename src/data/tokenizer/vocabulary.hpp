#pragma once

#include <unordered_map>

#include "core/json.hpp"
#include "identity.hpp"

/// The parts of a tokenizer's files that both running and describing it need. Failures are
/// InputErrors that do not name the file.
namespace anygrid {

inline constexpr Index kMaxTokenId = (1 << 22) - 1;
/// In one file.
inline constexpr Index kMaxTokenizerBytes = 256 << 20;
/// 262,144 tokens and 515,000 merges make 2.1 million.
inline constexpr Index kMaxTokenizerValues = 4'000'000;

using IdsBySpelling = std::unordered_map<std::string, std::int32_t>;

/// For a sound tokenizer that anygrid cannot run. `what` is a clause that names the obstacle.
[[noreturn]] void refuse_tokenizer(std::string_view what);

const Json& list_member(const Json& object, const char* key);
const std::string& text_of(const Json& value, std::string_view what);
bool flag(const Json& object, const char* key, bool absent = false);
const std::string& type_of(const Json& object);
std::int32_t token_id(const Json& value);

/// The steps of a section, with Sequences opened. `key` names the list in a Sequence.
std::vector<const Json*> steps_of(const Json& section, const char* key);

/// An item of "merges", in either of its forms. Nothing for the heading of a merges.txt.
std::optional<std::pair<std::string_view, std::string_view>> halves_of(const Json& merge);

/// A Metaspace step's `prepend_scheme`, which older files give as `add_prefix_space`.
std::string prepend_scheme_of(const Json& step);

/// A token's text, which a tokenizer's settings give alone or as the "content" of an object.
const Json& content_of(const Json& token);

/// Those that named_tokens() looks at, as far as they lie beside the file `path`.
NamedFiles read_files_naming_tokens(const std::string& path);

/// Such as the "eos_token" of tokenizer_config.json, or else that of special_tokens_map.json.
std::vector<std::string> named_tokens(const NamedFiles& files, const char* key,
                                      const std::string& origin);

/// `root` is the tokenizer.json among `files`.
TokenizerFacts describe_tokenizer_json(const Json& root, const NamedFiles& files,
                                       const std::string& origin);

/// Each byte by its printable character, which is how byte-level BPE spells it.
IdsBySpelling byte_alphabet();

/// `bytes` has the hash of the byte-level tokenizer.json as which it is exported.
TokenizerFacts describe_bytes();

}  // namespace anygrid
