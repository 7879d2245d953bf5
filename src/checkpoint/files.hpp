#pragma once

#include <string>
#include <string_view>

namespace anygrid {

/// "cannot <action> <path>: <the system's reason>; <what to do>", as a RunError.
[[noreturn]] void throw_file_error(std::string_view action, const std::string& path, int number);

/// A name beside `path` that no other job uses, and that the folder's next holder would clear.
std::string temporary_name(const std::string& path);

/// What a name from temporary_name() was meant to become; empty for any other name.
std::string_view final_name(std::string_view temporary);

/// Renames a file that has been synced, then syncs its folder.
void rename_durably(const std::string& from, const std::string& to);

}  // namespace anygrid
