#pragma once

#include <cstdint>
#include <span>

namespace anygrid {

/// The label of a position that takes no part in the loss.
inline constexpr std::int32_t kMaskedLabel = -1;

/// Where one sample is read to. Each span holds sequence_length values.
struct Sample {
  std::span<std::int32_t> tokens;
  std::span<std::int32_t> labels;  ///< The token that follows, or kMaskedLabel.
  /// The offset in the sample at which each token's document starts. Used only with document
  /// masking, and may be empty without it.
  std::span<std::int32_t> document_starts;
  /// If not null, a sample that ends with padding sets it to the number of those tokens.
  std::int32_t* padding = nullptr;
};

}  // namespace anygrid
