#pragma once

#include <cstdint>
#include <string_view>

namespace anygrid {

inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

/// SplitMix64's finaliser: a bijection in which each input bit reaches every output bit.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111eb;
  return x ^ (x >> 31U);
}

/// Extends a hash by one value; the order of values matters.
constexpr std::uint64_t combine(std::uint64_t hash, std::uint64_t value) {
  return mix(mix(hash + kGoldenRatio) ^ value);
}

/// FNV-1a, then mixed.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return mix(hash);
}

/// One element's share of a dataset's checksum, which is the sum of these modulo 2^64.
/// Part of the checkpoint format.
constexpr std::uint64_t checksum_term(std::uint64_t index, std::uint32_t bits) {
  return mix((index + 1) * kGoldenRatio + bits);
}

}  // namespace anygrid
