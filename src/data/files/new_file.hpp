#pragma once

#include "anygrid/data/files.hpp"

namespace anygrid {

/// Creates a file that must not exist, with these contents, and syncs it.
inline void write_new_file(const std::string& path, std::string_view contents) {
  File file = File::create(path);
  file.append(contents);
  file.sync();
}

}  // namespace anygrid
