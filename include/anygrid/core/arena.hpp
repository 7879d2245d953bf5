#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "anygrid/core/memory.hpp"
#include "anygrid/core/tensor.hpp"

namespace anygrid {

/// What a buffer is for. Memory is reported, allocated and found wanting by these kinds.
enum class Use { weights, gradients, optimizer, activations, scratch, communication };
inline constexpr std::array kUses = {Use::weights,     Use::gradients, Use::optimizer,
                                     Use::activations, Use::scratch,   Use::communication};

std::string_view name_of(Use use);

/// Hands out the buffers of a step. The code that carves them runs twice: on a counting arena,
/// which is all that planning needs, and then on a real arena of the counted size.
class Arena {
 public:
  using Allocator = std::function<Allocation(Index bytes)>;

  /// A counting arena, whose tensors have no data.
  Arena() = default;

  /// A real arena. If memory runs out, the error names the kind of buffer and what to change.
  Arena(const Arena& counted, const Allocator& allocate);

  /// Zeroed, contiguous and aligned to 256 bytes.
  Tensor take(Use use, DType dtype, Index rows, Index cols);

  /// Never frees the memory: for a process that ends while transfers may still touch it.
  void abandon();

  Index bytes(Use use) const { return taken_[static_cast<std::size_t>(use)]; }
  Index bytes() const;

 private:
  std::array<Index, kUses.size()> taken_{};
  std::array<Index, kUses.size()> capacity_{};
  std::vector<Allocation> slabs_;  ///< One for each use; none while counting.
};

}  // namespace anygrid
