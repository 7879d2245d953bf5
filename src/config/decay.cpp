// Weight-decay exclusions. They are Python regular expressions, which PCRE2 reads alike.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <memory>

#include "anygrid/config/detail/parameters.hpp"
#include "keys.hpp"

namespace anygrid {
namespace {

/// Matches from the start of a name, like Python's re.match.
class NamePattern {
 public:
  explicit NamePattern(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_ANCHORED, &error, &offset, nullptr));
    if (!code_) {
      std::array<char, 200> message{};
      pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()),
                              message.size());
      throw InputError("{} is no regular expression ({}); write .* for any text",
                       config::excerpt(config::Node::string(pattern)), message.data());
    }
    match_.reset(pcre2_match_data_create(1, nullptr));
  }

  bool matches(const std::string& name) const {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                   name.size(), 0, 0, match_.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) throw InputError("a pattern backtracks without end");
    return result >= 0;
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{nullptr,
                                                                             pcre2_match_data_free};
};

}  // namespace

bool OptimizerConfig::decays(const std::string& name) const {
  const std::string theirs = nanotron_name(name);
  return std::ranges::none_of(
      decay_exclusions, [&](const std::string& text) { return NamePattern(text).matches(theirs); });
}

std::string config::to_decay_pattern(const Node& node) {
  std::string pattern = to_text(node);
  if (pattern.empty()) throw InputError("a pattern must not be empty; .* matches every name");
  NamePattern(pattern).matches(nanotron_name("model.embed_tokens.weight"));
  return pattern;
}

std::vector<std::string> config::idle_decay_patterns(const OptimizerConfig& optimizer,
                                                     const ModelConfig& model) {
  if (optimizer.decay_exclusions.empty()) return {};
  const ParameterTable table(model);
  std::vector<std::string> names;
  for (const Parameter& one : table.parameters()) names.push_back(nanotron_name(one.name));
  std::vector<std::string> idle;
  for (const std::string& text : optimizer.decay_exclusions) {
    const NamePattern pattern(text);
    const auto matches = [&](const std::string& name) { return pattern.matches(name); };
    if (std::ranges::count_if(names, matches) == 0) idle.push_back(text);
  }
  return idle;
}

}  // namespace anygrid
