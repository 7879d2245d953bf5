#pragma once

#include <map>
#include <string>
#include <vector>

#include "stored_tensor.hpp"

namespace anygrid::interop {

struct Safetensors {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads a file's header, and checks that the tensors fill the rest of it. Throws InputError.
Safetensors read_safetensors(const std::string& path);

/// The bytes that precede the data of these tensors. Sets their offsets, in the order given.
std::string safetensors_header(std::vector<std::pair<std::string, StoredTensor>>& tensors);

}  // namespace anygrid::interop
