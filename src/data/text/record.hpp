#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace anygrid {

/// The fields that a row for fine-tuning is read by.
inline constexpr std::array<std::string_view, 7> kExampleFields = {
    "prompt",          "completion",      "input_ids",     "labels",
    "assistant_masks", "completion_mask", "attention_mask"};

/// The most bytes or numbers in one of them.
inline constexpr std::size_t kMostFieldSize = 16 << 20;

struct FieldValue {
  /// Text that is not valid Unicode counts as null.
  enum class Kind { null, text, numbers, other };
  Kind kind = Kind::other;
  std::string text;
  std::vector<std::int64_t> numbers;
};

/// A row's fields by name. Those outside kExampleFields are not read, and are null or `other`.
using Record = std::map<std::string, FieldValue, std::less<>>;

}  // namespace anygrid
