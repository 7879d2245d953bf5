#include "anygrid/checkpoint/difference.hpp"

#include <bit>
#include <cmath>

#include "datasets.hpp"
#include "tally.hpp"

namespace anygrid {

Difference compare_values(const CheckpointReader& first, const Dataset& in_first,
                          const CheckpointReader& second, const Dataset& in_second) {
  const Index size = in_first.size();
  std::vector<float> left;
  std::vector<float> right;
  Tally left_tally;
  Tally right_tally;
  double left_squares = 0;
  double right_squares = 0;
  double gap_squares = 0;
  Difference result;
  for (Index at = 0; at < size; at += kChunkElements) {
    left.resize(std::min(kChunkElements, size - at));
    right.resize(left.size());
    first.read(in_first, at, left);
    second.read(in_second, at, right);
    left_tally.add(at, left);
    right_tally.add(at, right);
    for (std::size_t i = 0; i < left.size(); ++i) {
      const double a = left[i];
      const double b = right[i];
      left_squares += a * a;
      right_squares += b * b;
      if (std::bit_cast<std::uint32_t>(left[i]) == std::bit_cast<std::uint32_t>(right[i])) continue;
      const double gap = std::abs(a - b);
      ++result.elements;
      gap_squares += gap * gap;
      if (std::isnan(gap) || gap > result.largest) result.largest = gap;
    }
  }
  if (gap_squares != 0)
    result.relative = std::sqrt(gap_squares / std::max(left_squares, right_squares));
  result.first_sound = left_tally.checksum == in_first.checksum && left_tally.not_finite == 0;
  result.second_sound = right_tally.checksum == in_second.checksum && right_tally.not_finite == 0;
  return result;
}

}  // namespace anygrid
