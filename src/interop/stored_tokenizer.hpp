#pragma once

#include "anygrid/interop/stored_model.hpp"
#include "core/json.hpp"
#include "data/tokenizer/identity.hpp"

namespace anygrid::interop {

/// A tokenizer's files and what they say, whether or not anygrid can run it.
struct StoredTokenizer {
  explicit StoredTokenizer(NamedFiles stored);

  /// The item of tokenizer.json's added_tokens for a token as the settings name it, or null.
  const Json& added_token(const Json& token) const;

  /// The text of the token with this id, if it is a special one.
  std::optional<std::string> special_token(Index id) const;

  NamedFiles files;
  Json rules;  ///< tokenizer.json without the vocabulary and the merges.
  /// tokenizer_config.json, with what special_tokens_map.json and the tokenizer's class add to it.
  Json settings;
  Json generation;                  ///< generation_config.json
  Json listed_tokens;               ///< added_tokens.json
  std::vector<std::string> faults;  ///< Of the files that are damaged, and so count as empty.
  std::optional<TokenizerFacts> facts;
  bool is_runnable = false;

 private:
  Json parsed(const std::string& name);
  void add_mapped_tokens();
  void add_class_defaults();

  std::map<std::string, std::size_t> added_;  ///< Places in added_tokens, by content.
};

/// As tokenizer_files(), with a tokenizer.json even for `bytes`.
NamedFiles tokenizer_files_of(const std::string& name);

/// The same for a model's tokenizer, with what earlier releases left out of their checkpoints.
NamedFiles tokenizer_files_of(const StoredModel& model);

/// The path in a folder for one of these files, whose names have no slashes.
std::string place_in_folder(const std::string& name);

/// Whether a folder has a vocabulary, in any of the forms that transformers reads.
bool holds_tokenizer(const std::string& folder);

}  // namespace anygrid::interop
