#pragma once

#include "anygrid/comm/grid.hpp"
#include "clocks.hpp"
#include "recorder.hpp"

/// The trace, in Chrome's trace event format.
namespace anygrid::profile {

/// A rank's share of the spans that one trace may hold, so that a viewer can still open it.
Allowance allowance_at(GridShape grid, GridPoint point, int cp = 1);

/// Rank 0 takes in one rank's events at a time, and writes the file whole or not at all.
/// Collective. Returns why it could not, on rank 0; otherwise nothing.
std::string write_trace(const std::string& path, const Recorder& recorder,
                        const ClockMap& to_shared, const Grid& grid);

}  // namespace anygrid::profile
