#pragma once

#include "example.hpp"
#include "packing.hpp"

namespace anygrid {

struct SampleEstimate {
  double samples = 0;
  bool is_exact = true;
};

/// Packs the first rows of `files`, but no more than `most_rows`, and assumes that the rest are
/// like them. Adds those that it has read to `counts`.
SampleEstimate estimate_samples(const std::vector<TextFile>& files, std::optional<Index> most_rows,
                                const TokenizerTables& tables, const ExampleRules& rules,
                                const PackingRules& packing, ExampleCounts& counts);

}  // namespace anygrid
