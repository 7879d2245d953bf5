#pragma once

#include "anygrid/comm/collectives.hpp"
#include "recorder.hpp"

/// Wrappers that pass on every call, and time it. Only a job that is profiled has them.
namespace anygrid::profile {

std::unique_ptr<Backend> timed(std::unique_ptr<Backend> backend,
                               std::shared_ptr<Recorder> recorder);

/// `kind` is tp, cp, ep, dp or pipeline.
std::unique_ptr<Collectives> timed(std::unique_ptr<Collectives> group, Kind kind,
                                   std::shared_ptr<Recorder> recorder);

/// The recorder of a timed back end; null for any other.
Recorder* recorder_of(const Backend& backend);

/// For code that joins a reduction of all ranks on the host, to which its own time is put down.
Span host_reduction(const Backend& backend, const char* what);

/// The pairs of a query and a key that the causal mask, the window and the documents leave to each
/// head. Documents count only if the host can read their starts.
Index visible_pairs(const Attention& attention, Device device);

}  // namespace anygrid::profile
