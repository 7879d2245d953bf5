#pragma once

#include <optional>
#include <string>
#include <string_view>

/// Messages between processes, as files. Like NCCL's, they need no MPI call.
namespace stand_in {

void post(const std::string& name, std::string_view contents);

/// Removes the message, if it has come.
std::optional<std::string> collect(const std::string& name);

/// Of a message that was posted.
bool was_collected(const std::string& name);

}  // namespace stand_in
