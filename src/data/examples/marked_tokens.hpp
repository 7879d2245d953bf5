#pragma once

#include <cstdint>

/// How the cache stores an example for fine-tuning: each token is its id with some marks below it.
namespace anygrid::marked {

inline constexpr std::int32_t kLabel = 1;
inline constexpr std::int32_t kFirst = 2;  ///< Of its example; it is never a label.
/// On a first token: the prompt's tokens change when the completion follows.
inline constexpr std::int32_t kBlurredSeam = 4;
inline constexpr int kBits = 3;

/// Ids are below this.
inline constexpr std::int32_t kMostIds = 1 << (31 - kBits);

constexpr std::int32_t token(std::int32_t id, bool is_label) {
  return id << kBits | (is_label ? kLabel : 0);
}

constexpr std::int32_t id_of(std::int32_t token) {
  return token >> kBits;
}

constexpr bool has(std::int32_t token, std::int32_t mark) {
  return (token & mark) != 0;
}

}  // namespace anygrid::marked
