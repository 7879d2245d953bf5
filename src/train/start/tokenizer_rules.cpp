#include "tokenizer_rules.hpp"

#include "anygrid/interop/stored_model.hpp"
#include "data/tokenizer/identity.hpp"

namespace anygrid {
namespace {

std::optional<TokenizerFacts> facts_of(const NamedTokenizer& tokenizer) {
  if (tokenizer.name == "bytes") return describe_tokenizer(Tokenizer::load("bytes"));
  return describe_tokenizer(tokenizer.files);
}

}  // namespace

void compare_tokenizers(const NamedTokenizer& before, const Config& config, const std::string& path,
                        Findings& findings) {
  const NamedTokenizer now{config.tokenizer, tokenizer_files(config.tokenizer)};
  const bool has_same_name = before.name == now.name;
  if (before.name.empty() || (has_same_name && before.files.empty())) return;
  // One that is out of reach has its own warning, or the checkpoint's copy stands in for it.
  if (now.name != "bytes" && (now.files.empty() || now.files == before.files)) return;
  const std::optional<TokenizerFacts> old_facts = facts_of(before);
  const std::optional<TokenizerFacts> facts = facts_of(now);
  const bool are_known = old_facts && facts;
  const bool has_same_tokens = are_known && old_facts->hash.vocabulary == facts->hash.vocabulary;
  if (has_same_tokens && !facts->hash.has_other_rules(old_facts->hash)) return;
  if (has_same_name) {
    findings.warnings.push_back(fmt::format(
        "the tokenizer at {} has changed since {} was saved; checkpoints and exports keep the "
        "earlier one, so give the new one another path if it is meant",
        now.name, path));
  } else if (are_known && !has_same_tokens && facts->vocabulary_size > config.model.vocabulary) {
    findings.problems.push_back(fmt::format(
        "the tokenizer {} has {} tokens, but {} has a vocabulary of {} and was trained with the "
        "tokenizer {}; change tokenizer.tokenizer_name_or_path back, or raise vocab_size in a new "
        "run",
        now.name, facts->vocabulary_size, path, config.model.vocabulary, before.name));
  } else {
    const char* difference =
        has_same_tokens ? "cuts text in another way than" : "has other tokens than";
    findings.warnings.push_back(fmt::format(
        "the tokenizer {} {} {}, with which {} was trained; checkpoints and exports carry the new "
        "one from now on, so change tokenizer.tokenizer_name_or_path back unless that is meant",
        now.name, are_known ? difference : "cannot be compared with", before.name, path));
  }
}

void carry_tokenizer(Start& start, Findings& findings) {
  const std::string& name = start.config.tokenizer;
  NamedFiles& files = start.header.files;
  if (files.empty()) files = tokenizer_files(name);
  if (!files.empty() || name.empty() || name == "bytes") return;
  findings.warnings.push_back(
      fmt::format("tokenizer.tokenizer_name_or_path: there is no tokenizer at {}, so the "
                  "checkpoints will carry no tokenizer, and neither will their exports; correct "
                  "the name, or download it",
                  name));
}

}  // namespace anygrid
