#include "anygrid/core/random.hpp"

#include <cmath>
#include <numbers>

namespace anygrid {

void RandomSequence::fill_normal(std::span<float> out, Index first, double deviation) const {
  const Range wanted{first, first + std::ssize(out)};
  // Box-Muller turns the bits of counter i into values 2i and 2i + 1.
  for (Index pair = wanted.begin / 2; 2 * pair < wanted.end; ++pair) {
    const std::uint64_t random = bits(pair);
    const double uniform = (static_cast<double>(random >> 24U) + 0.5) * 0x1p-40;
    const auto radius = static_cast<float>(deviation * std::sqrt(-2 * std::log(uniform)));
    const float angle =
        static_cast<float>(random & 0xffffffU) * 0x1p-23F * std::numbers::pi_v<float>;
    const float even = radius * std::cos(angle);
    const float odd = radius * std::sin(angle);
    if (wanted.contains(2 * pair)) out[2 * pair - first] = even;
    if (wanted.contains(2 * pair + 1)) out[2 * pair + 1 - first] = odd;
  }
}

}  // namespace anygrid
