#pragma once

#include <algorithm>
#include <cstdint>

namespace anygrid {

/// Every size, count and offset: 64 bits, since tensors outgrow 2^31 elements.
using Index = std::int64_t;

constexpr Index ceil_div(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr Index round_up(Index value, Index step) {
  return ceil_div(value, step) * step;
}

/// The half-open interval [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(Index value) const { return begin <= value && value < end; }
  constexpr Range shifted(Index by) const { return {begin + by, end + by}; }
  constexpr Range scaled(Index by) const { return {begin * by, end * by}; }
  bool operator==(const Range&) const = default;
};

/// The common part; its size is 0, never negative, if there is none.
constexpr Range intersect(Range a, Range b) {
  const Index begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

/// `count` granules of `granule` elements, cut into consecutive parts. The first parts take one
/// granule more when the cut is uneven; the last ones may be empty.
struct Partition {
  Index count = 0;
  Index parts = 1;
  Index granule = 1;

  /// The elements of one part.
  constexpr Range operator[](Index part) const { return {start(part), start(part + 1)}; }
  constexpr Index total() const { return count * granule; }
  constexpr Index largest() const { return ceil_div(count, parts) * granule; }
  constexpr bool even() const { return count % parts == 0; }

  constexpr Index start(Index part) const {
    return (part * (count / parts) + std::min(part, count % parts)) * granule;
  }

  /// The part that holds an element.
  constexpr Index part_of(Index element) const {
    const Index at = element / granule;
    const Index small = count / parts;
    const Index in_large_parts = count % parts * (small + 1);
    if (at < in_large_parts) return at / (small + 1);
    return count % parts + (at - in_large_parts) / small;
  }
};

}  // namespace anygrid
