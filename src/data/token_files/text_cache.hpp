#pragma once

#include "anygrid/data/files.hpp"
#include "shards.hpp"
#include "token_files.hpp"

namespace anygrid {

/// Collective. The text as token files: the text itself if it is plain and the tokenizer is
/// `bytes`, else an entry of the cache, which is made if need be. `name` is for messages.
std::vector<TokenFile> text_as_tokens(const std::string& name, const ShardJob& job,
                                      const Communicator& world, Console& console);

/// Makes `staging` the entry, unless another job has published a sound one meanwhile.
void publish_cache_entry(StagingFolder& staging, const std::string& entry,
                         const std::function<bool()>& is_sound);

/// Whether the files can be read in place, a byte a token.
bool needs_no_tokenizing(const std::vector<TextFile>& files, const Tokenizer& tokenizer);

/// The tokens of such a file.
TokenFile bytes_as_tokens(const TextFile& file);

}  // namespace anygrid
