#pragma once

#include "anygrid/data/training_data.hpp"
#include "data/token_files/token_files.hpp"
#include "packing.hpp"

namespace anygrid {

/// Collective. `examples` are files of the cache whose documents are examples; the result's
/// documents are samples, without their padding. It is an entry of the cache too, and is made if
/// need be. Adds to `counts`.
std::vector<TokenFile> examples_as_samples(const std::vector<TokenFile>& examples,
                                           const PackingRules& rules, ExampleCounts& counts,
                                           const Communicator& world, const TokenizingHooks& hooks);

}  // namespace anygrid
