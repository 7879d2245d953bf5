#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "anygrid/core/range.hpp"

namespace anygrid::interop {

using Json = nlohmann::json;

/// A JSON object. Throws InputError for anything else, for duplicate keys and for deep nesting.
Json parse_json_object(const std::string& text, const std::string& name);

/// The same from a file of at most 64 MiB.
Json read_json_object(const std::string& path);

/// An object's member, or null if it is absent or `object` is none.
const Json& member(const Json& object, const std::string& key);

/// A value cut short for a message.
std::string excerpt(const Json& value);

}  // namespace anygrid::interop
