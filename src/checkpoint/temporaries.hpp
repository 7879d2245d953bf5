#pragma once

#include <string>

namespace anygrid {

/// Removes what killed jobs left half written in a run's folder. Call it with the folder locked.
void remove_temporaries(const std::string& folder);

}  // namespace anygrid
