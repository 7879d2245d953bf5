#include "example.hpp"

#include "anygrid/core/text.hpp"
#include "marked_tokens.hpp"

namespace anygrid {
namespace {

/// What `labels` holds for a token that is not one, as in PyTorch.
constexpr std::int64_t kIgnoredLabel = -100;

constexpr std::string_view kApplyTheTemplate =
    "anygrid applies no chat template. Write each chat as transformers gives it with "
    "apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True); "
    "docs/fine-tuning.md has the script.";

/// One row's fields, and the errors that name it.
class Row {
 public:
  Row(DocumentReader& reader, const ExampleRules& rules)
      : reader_(reader), rules_(rules), record_(reader.read_record()) {}

  std::optional<Example> example() const {
    if (find("input_ids") != nullptr) return from_ids();
    for (const char* name : {"messages", "conversations"}) {
      if (find(name) != nullptr && find("completion") == nullptr)
        fail("the row has {}, but {}", name, kApplyTheTemplate);
    }
    if (record_.contains("prompt") && record_.contains("completion")) return from_text();
    if (record_.contains("input_ids")) return std::nullopt;
    std::vector<std::string> names;
    for (const auto& [name, value] : record_) names.push_back(json_quote(name.substr(0, 60)));
    fail(
        "the row has {}, but sft_dataloader needs prompt with completion, or input_ids with "
        "labels, assistant_masks or completion_mask. Rename its fields, or remove it.",
        names.empty() ? "no field" : "only " + list_a_few(names));
  }

 private:
  template <typename... Arguments>
  [[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) const {
    reader_.fail(fmt::format(text, std::forward<Arguments>(arguments)...));
  }

  /// Null also for a field that is null, as are those of other rows in a table.
  const FieldValue* find(std::string_view name) const {
    const auto field = record_.find(name);
    return field == record_.end() || field->second.kind == FieldValue::Kind::null ? nullptr
                                                                                  : &field->second;
  }

  std::optional<Example> from_text() const {
    const FieldValue* prompt = find("prompt");
    const FieldValue* completion = find("completion");
    if (prompt == nullptr || completion == nullptr) return std::nullopt;
    if (prompt->kind != FieldValue::Kind::text || completion->kind != FieldValue::Kind::text)
      fail("prompt and completion must be strings. If they are messages: {}", kApplyTheTemplate);
    if (!rules_.eos) {
      fail(
          "a completion ends with the EOS, but neither the tokenizer nor the model names one. Set "
          "model.model_config.eos_token_id.");
    }
    return Example{prompt->text + completion->text, prompt->text.size()};
  }

  /// Null if the row has no such field. Otherwise it has a number for each of `input_ids`.
  const std::vector<std::int64_t>* numbers(std::string_view name) const {
    const FieldValue* field = find(name);
    if (field == nullptr) return nullptr;
    if (field->kind != FieldValue::Kind::numbers)
      fail("{} is not a flat list of whole numbers. Write one example in each row.", name);
    const std::size_t ids = find("input_ids")->numbers.size();
    if (field->numbers.size() != ids) {
      fail("{} has {}, but input_ids has {}. Give one for each token.", name,
           plural(std::ssize(field->numbers), "number"), ids);
    }
    return &field->numbers;
  }

  /// Clears the places that a mask leaves out. Returns whether the row has that mask.
  bool apply_mask(std::string_view name, std::vector<bool>& places) const {
    const std::vector<std::int64_t>* mask = numbers(name);
    for (std::size_t at = 0; mask != nullptr && at < mask->size(); ++at) {
      const std::int64_t value = (*mask)[at];
      if (value != 0 && value != 1) fail("{}[{}] is {}, but a mask has 0 or 1.", name, at, value);
      if (value == 0) places[at] = false;
    }
    return mask != nullptr;
  }

  bool apply_labels(const std::vector<std::int64_t>& ids, std::vector<bool>& is_label) const {
    const std::vector<std::int64_t>* labels = numbers("labels");
    for (std::size_t at = 0; labels != nullptr && at < ids.size(); ++at) {
      const std::int64_t label = (*labels)[at];
      if (label == kIgnoredLabel) {
        is_label[at] = false;
      } else if (label != ids[at]) {
        fail(
            "labels[{0}] is {1}, but input_ids[{0}] is {2}. A label is its own token or -100, as "
            "in transformers: do not shift them.",
            at, label, ids[at]);
      }
    }
    return labels != nullptr;
  }

  Example from_ids() const {
    if (find("seq_lengths") != nullptr)
      fail("seq_lengths shows that the row is packed already. Write one example in each row.");
    const std::vector<std::int64_t>& ids = *numbers("input_ids");
    std::vector<bool> is_label(ids.size(), true);
    bool says_which = apply_labels(ids, is_label);
    for (const char* name : {"assistant_masks", "completion_mask"})
      says_which |= apply_mask(name, is_label);
    if (!says_which) {
      fail(
          "the row has input_ids, but no labels, assistant_masks or completion_mask. To train on "
          "every token, copy input_ids to labels.");
    }
    std::vector<bool> is_real(ids.size(), true);  // Otherwise it is the row's own padding.
    apply_mask("attention_mask", is_real);
    const Index limit = Range{1, marked::kMostIds}.contains(rules_.vocabulary) ? rules_.vocabulary
                                                                               : marked::kMostIds;
    Example example;
    for (std::size_t at = 0; at < ids.size(); ++at) {
      if (!is_real[at]) continue;
      if (!Range{0, limit}.contains(ids[at])) {
        fail(
            "input_ids[{}] is {}, outside the vocabulary of {}. Use the model's own tokenizer, or "
            "raise vocab_size in a new run.",
            at, ids[at], limit);
      }
      example.tokens.push_back(marked::token(static_cast<std::int32_t>(ids[at]), is_label[at]));
    }
    return example;
  }

  const DocumentReader& reader_;
  const ExampleRules& rules_;
  Record record_;
};

}  // namespace

std::optional<Example> read_example(DocumentReader& reader, const ExampleRules& rules) {
  std::optional<Example> example = Row(reader, rules).example();
  reader.count_row(example.has_value());
  return example;
}

void encode_example(const Example& example, Encoder& encoder, const TokenizerTables& tables,
                    const ExampleRules& rules, std::vector<std::int32_t>& out) {
  const std::size_t first = out.size();
  std::int32_t marks = marked::kFirst;
  if (example.prompt_bytes) {
    std::vector<std::int32_t> prompt = tables.prefix;
    std::vector<std::int32_t> ids = tables.prefix;
    encoder.encode(std::string_view(example.text).substr(0, *example.prompt_bytes), prompt);
    encoder.encode(example.text, ids);
    if (std::ranges::mismatch(prompt, ids).in1 != prompt.end()) marks |= marked::kBlurredSeam;
    const bool is_empty = example.text.size() == example.prompt_bytes;
    if (is_empty || ids.empty() || ids.back() != rules.eos) ids.push_back(rules.eos.value());
    // The EOS is a label even if the seam has swallowed all of the completion.
    const std::size_t unlabelled = std::min(prompt.size(), ids.size() - 1);
    for (std::size_t at = 0; at < ids.size(); ++at)
      out.push_back(marked::token(ids[at], at >= unlabelled));
  } else {
    out.insert(out.end(), example.tokens.begin(), example.tokens.end());
  }
  if (out.size() > first) out[first] = (out[first] & ~marked::kLabel) | marks;
}

}  // namespace anygrid
