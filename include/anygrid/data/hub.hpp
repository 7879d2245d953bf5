#pragma once

#include <optional>
#include <string>
#include <string_view>

/// Names from the Hugging Face hub. Nothing here uses the network.
namespace anygrid {

enum class HubKind { model, dataset };

/// Whether `name` has the form "repository" or "owner/repository".
bool is_hub_name(std::string_view name);

/// The folder of the repository's main snapshot in the local cache, found by $HF_HUB_CACHE,
/// $HF_HOME, $XDG_CACHE_HOME or $HOME as the Hugging Face tools do.
std::optional<std::string> find_in_hub_cache(const std::string& name,
                                             HubKind kind = HubKind::model);

/// The shell command that puts a repository into that cache.
std::string hub_download_command(const std::string& name, HubKind kind = HubKind::model);

}  // namespace anygrid
