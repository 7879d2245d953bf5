#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "anygrid/core/range.hpp"

namespace anygrid {

/// "1.50 GiB"
std::string format_bytes(Index bytes);

/// "1,234,567"
std::string format_count(Index count);

/// "850 ms", "42.0 s", "3 min 05 s", "2 h 07 min"
std::string format_duration(double seconds);

/// "1 rank", "2 ranks"
std::string plural(Index count, std::string_view noun);

std::string join(const std::vector<std::string>& items, std::string_view separator);

/// A JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
std::string json_quote(std::string_view text);

/// One word for a POSIX shell, quoted only if it has to be.
std::string shell_quote(std::string_view text);

/// Bytes in the well-formed UTF-8 character that starts `text`; 0 if there is none.
int utf8_length(std::string_view text);

}  // namespace anygrid
