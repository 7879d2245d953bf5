#pragma once

#include "anygrid/backend/backend.hpp"
#include "anygrid/core/error.hpp"

/// What holds for attention on every device.
namespace anygrid {

/// The keys that a query sees on average under the causal mask and a window (0 for none), as
/// utilisation counts them: without documents, and as half of the square.
inline double mean_keys(Index length, Index window) {
  const auto width = static_cast<double>(window > 0 ? std::min(window, length) : length);
  return width - width * width / (2 * static_cast<double>(length));
}

/// A sequence's keys up to its last query.
inline Index used_keys(const Attention& attention) {
  return attention.query_offset + attention.length - attention.first_key;
}

/// Rows of keys for each sequence, of which there must be at least one.
inline Index keys_per_sequence(const Attention& attention) {
  if (attention.keys_values.empty()) return attention.length;
  return attention.keys_values.rows / (attention.qkv.rows / attention.length);
}

inline void ensure_forward_is_possible(const Attention& attention) {
  if (attention.qkv.empty()) return;
  ensure(attention.first_key >= 0 && attention.query_offset >= attention.first_key &&
             used_keys(attention) <= keys_per_sequence(attention),
         "attention has keys up to its last query");
}

inline void ensure_backward_is_possible(const Attention& attention) {
  ensure_forward_is_possible(attention);
  ensure(attention.keys_values_gradient.rows == attention.keys_values.rows,
         "keys that lie apart have a place for their gradient");
}

}  // namespace anygrid
