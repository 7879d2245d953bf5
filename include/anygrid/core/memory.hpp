#pragma once

#include <cstddef>
#include <memory>

#include "anygrid/core/range.hpp"

namespace anygrid {

/// Owned bytes, on the host or a device. Null stands for a failed allocation.
using Allocation = std::unique_ptr<std::byte, void (*)(std::byte*)>;

/// Zeroed, page-aligned host memory, on huge pages where the system has them. No page is touched,
/// so each lands on the NUMA node of the thread that first writes it.
Allocation allocate_pages(Index bytes);

}  // namespace anygrid
