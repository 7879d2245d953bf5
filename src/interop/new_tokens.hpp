#pragma once

#include "anygrid/comm/communicator.hpp"
#include "anygrid/layout/state.hpp"
#include "tiles.hpp"

namespace anygrid::interop {

/// Hands over a box of one slot of a parameter, which is given by its index in the table.
using BoxStream = std::function<void(Slot, Index parameter, Box, const TileReader::Consumer&)>;

/// The same for a model whose vocabulary is larger than the `stored` one's. A new token's row is
/// the mean of the others, so its logit is their mean and the model's predictions hardly
/// change. Collective.
BoxStream with_new_tokens(BoxStream read, const ParameterTable& stored, const ParameterTable& table,
                          const Communicator& world);

}  // namespace anygrid::interop
