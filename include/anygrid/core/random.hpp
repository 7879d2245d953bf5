#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "anygrid/core/hash.hpp"
#include "anygrid/core/range.hpp"

namespace anygrid {

/// A counter-based generator: value number i is a function of (seed, name, i) alone, so any rank
/// can produce any part of the sequence.
class RandomSequence {
 public:
  RandomSequence(std::uint64_t seed, std::string_view name)
      : key_(combine(seed, hash_text(name))) {}

  std::uint64_t bits(Index index) const {
    return mix(mix(static_cast<std::uint64_t>(index) * kGoldenRatio + key_) ^ key_);
  }

  /// In [0, 1).
  double uniform(Index index) const { return static_cast<double>(bits(index) >> 11U) * 0x1p-53; }

  /// Values `first`, `first` + 1, ... of a normal distribution around 0.
  void fill_normal(std::span<float> out, Index first, double deviation) const;

 private:
  std::uint64_t key_;
};

}  // namespace anygrid
