#include "text_cache.hpp"

#include <filesystem>
#include <sstream>

#include "anygrid/core/hash.hpp"
#include "anygrid/core/text.hpp"
#include "data/files/new_file.hpp"
#include "data/files/paths.hpp"
#include "data/files/share.hpp"
#include "data/text/text_stream.hpp"
#include "data/tokenizer/tokenizer_tables.hpp"
#include "pieces.hpp"
#include "shard_file.hpp"

namespace anygrid {
namespace {

/// Raise it whenever the same input would give other tokens.
constexpr std::uint64_t kCacheVersion = 1;
constexpr Index kScanBlockBytes = 4 << 20;
/// Holds the number of .ds files in an entry, and then a line for each UnusableRows.
constexpr const char* kManifest = "/files";
/// In an entry whose job was stopped: the text of its DoneWork.
constexpr const char* kDoneWork = "/done";
constexpr const char* kUnfinished = ".unfinished";

/// Deals the blocks of all files out to the ranks; calls `visit(file, bytes, block number)`.
template <typename Visit>
void for_each_own_block(const ShardJob& job, const Communicator& world, const Visit& visit) {
  constexpr Index kBlocksBetweenMeetings = 64;
  auto file = job.files.begin();
  Index at = 0;
  const auto skip_ends = [&] {
    for (; file != job.files.end() && at >= file->facts.bytes; ++file) at = 0;
    return file != job.files.end();
  };
  for (Index block = 0; skip_ends();) {
    if (block > 0 && job.hooks.must_stop()) throw TokenizingStopped();
    const Index end = block + kBlocksBetweenMeetings * world.size();
    world.agree([&] {
      for (; block < end && skip_ends(); at += kScanBlockBytes, ++block) {
        if (block % world.size() != world.rank()) continue;
        visit(*file, Range{at, std::min(at + kScanBlockBytes, file->facts.bytes)}, block);
      }
    });
  }
}

void check_encoding(const ShardJob& job, const Communicator& world) {
  for_each_own_block(job, world, [](const TextFile& file, Range bytes, Index) {
    // A little beyond the block, whose successor skips to the start of a character.
    TextStream text(file.path, bytes.begin);
    while (text.position() < bytes.end + 4 && !text.peek().empty()) text.skip(text.peek().size());
  });
}

std::uint64_t cache_key(const ShardJob& job, const Communicator& world) {
  std::uint64_t contents = 0;
  std::vector<std::uint64_t> words;
  for_each_own_block(job, world, [&](const TextFile& file, Range bytes, Index block) {
    words.assign(ceil_div(bytes.size(), 8), 0);
    File(file.path).read(bytes.begin, reinterpret_cast<char*>(words.data()), bytes.size());
    std::uint64_t salt = mix(block + 1);
    for (const std::uint64_t word : words) contents += mix(word ^ (salt += kGoldenRatio));
  });
  std::uint64_t key = combine(kCacheVersion, world.reduced(contents, Reduce::sum));
  for (const TextFile& file : job.files) {
    key = combine(combine(key, file.facts.bytes), file.has_rows() ? 1 : 0);
  }
  key = combine(key, job.tokenizer.tables().fingerprint);
  if (job.examples)
    return combine(combine(key, hash_text("examples")), job.examples->eos.value_or(-1));
  return combine(key, hash_text(job.text_column));
}

/// Creates it if need be.
std::string cache_folder() {
  std::vector<std::string> choices;
  if (const auto chosen = environment("ANYGRID_CACHE")) {
    choices = {*chosen};
  } else {
    if (const auto caches = environment("XDG_CACHE_HOME")) choices.push_back(*caches + "/anygrid");
    if (const auto home = environment("HOME")) choices.push_back(*home + "/.cache/anygrid");
    choices.emplace_back(".anygrid-cache");
  }
  std::string reason;
  for (const std::string& folder : choices) {
    const std::optional<std::string> failure = make_folders(folder);
    if (!failure) return folder;
    reason = *failure;
  }
  throw InputError(
      "cannot keep tokenized text in {}: {}. Set ANYGRID_CACHE to a folder that all ranks share.",
      choices.back(), reason);
}

void write_manifest(const std::string& entry, const WrittenShards& written) {
  std::string text = std::to_string(written.files);
  for (const auto& [file, count, of] : written.unusable_rows)
    text += fmt::format("\n{} {} {}", file, count, of);
  write_new_file(entry + kManifest, text);
}

struct CacheEntry {
  std::vector<TokenFile> files;
  std::vector<UnusableRows> unusable_rows;
};

/// Empty if the entry is absent or, as after a purge of old files, incomplete.
CacheEntry read_cache_entry(const std::string& entry, const ShardJob& job) {
  CacheEntry found;
  Findings findings;
  const bool is_sound = findings.attempt([&] {
    std::istringstream manifest(read_text_file(entry + kManifest, 64 * (job.files.size() + 1)));
    std::size_t expected = 0;
    manifest >> expected;
    for (UnusableRows rows; manifest >> rows.file >> rows.count >> rows.of;) {
      if (Range{0, std::ssize(job.files)}.contains(rows.file)) found.unusable_rows.push_back(rows);
    }
    found.files = list_token_files(entry, {}, findings);
    if (expected != found.files.size()) found = {};
  });
  const auto lacks_index = [](const TokenFile& file) {
    return file.facts.tokens > 0 && file.facts.documents == 0;
  };
  if (!is_sound || std::ranges::any_of(found.files, lacks_index)) return {};
  return found;
}

/// Puts what a stopped job has left of `entry` into the empty `staging`, and returns its DoneWork.
/// With hard links, that work survives if this job is killed; BeeGFS has none between folders.
std::string take_unfinished(const std::string& entry, const std::string& staging,
                            const ShardJob& job) {
  namespace fs = std::filesystem;
  if (!is_folder(entry + kUnfinished)) return "";
  std::error_code error;
  fs::copy(entry + kUnfinished, staging,
           fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
  if (error) fs::rename(entry + kUnfinished, staging, error);
  std::string done;
  Findings().attempt([&] { done = read_text_file(staging + kDoneWork, Index{1} << 30); });
  std::filesystem::remove(staging + kDoneWork);
  const std::vector<InputPiece> pieces = DoneWork::from_text(done).pieces;
  const std::vector<std::string> paths = list_folder(staging);
  if (paths.size() == 2 * pieces.size() &&
      are_intact(pieces, staging, cut_into_shards(job.files, job.input_bytes_per_file),
                 job.width())) {
    return done;
  }
  for (const std::string& path : paths) std::filesystem::remove(path);
  return "";
}

void keep_unfinished(const std::string& entry, StagingFolder& staging, const std::string& done) {
  if (done.empty()) return;
  write_new_file(staging.path() + kDoneWork, done);
  StagingFolder earlier(parent_folder(entry));
  earlier.swallow(entry + kUnfinished);
  staging.rename_to(entry + kUnfinished);
}

/// Tokenizes the text into `entry`, which only rank 0 knows.
void make_cache_entry(const std::string& entry, const ShardJob& job, const Communicator& world,
                      Console& console) {
  std::optional<StagingFolder> staging;
  const std::string path = from_first_rank(world, [&] {
    StagingFolder::remove_abandoned(parent_folder(entry));
    return staging.emplace(parent_folder(entry)).path();
  });
  const std::string done =
      from_first_rank(world, [&] { return take_unfinished(entry, path, job); });
  if (!done.empty()) console.say("going on from where an earlier job stopped");
  const WrittenShards written = write_shards(job, path, world, console, done);
  on_first_rank(world, [&] {
    if (written.unfinished) return keep_unfinished(entry, *staging, *written.unfinished);
    write_manifest(path, written);
    publish_cache_entry(*staging, entry,
                        [&] { return !read_cache_entry(entry, job).files.empty(); });
    if (is_folder(entry + kUnfinished))
      StagingFolder(parent_folder(entry)).swallow(entry + kUnfinished);
  });
  if (written.unfinished != done) job.hooks.on_kept();
  if (written.unfinished) throw TokenizingStopped();
}

}  // namespace

void publish_cache_entry(StagingFolder& staging, const std::string& entry,
                         const std::function<bool()>& is_sound) {
  if (staging.rename_to(entry) || is_sound()) return;
  StagingFolder(parent_folder(entry)).swallow(entry);
  staging.rename_to(entry);
}

bool needs_no_tokenizing(const std::vector<TextFile>& files, const Tokenizer& tokenizer) {
  const auto is_plain = [](const TextFile& file) {
    return !file.has_rows() && !file.facts.compressed;
  };
  return tokenizer.tables().is_bytes && std::ranges::all_of(files, is_plain);
}

TokenFile bytes_as_tokens(const TextFile& file) {
  const Index header = file.facts.has_bom ? std::ssize(kByteOrderMark) : 0;
  return {file.path,
          {.format = TokenFile::Format::text,
           .width = 1,
           .bytes = file.facts.bytes,
           .header = header,
           .tokens = file.facts.bytes - header}};
}

std::vector<TokenFile> text_as_tokens(const std::string& name, const ShardJob& job,
                                      const Communicator& world, Console& console) {
  if (needs_no_tokenizing(job.files, job.tokenizer)) {
    check_encoding(job, world);
    std::vector<TokenFile> files;
    files.reserve(job.files.size());
    for (const TextFile& file : job.files) files.push_back(bytes_as_tokens(file));
    return files;
  }
  const std::uint64_t key = cache_key(job, world);
  std::string entry;
  CacheEntry found;
  on_first_rank(world, [&] {
    entry = fmt::format("{}/tokens-{:016x}", cache_folder(), key);
    found = read_cache_entry(entry, job);
  });
  if (world.reduced(std::ssize(found.files), Reduce::max) == 0) {
    console.say(fmt::format("tokenizing {} ({}) into {}; ANYGRID_CACHE sets that folder", name,
                            format_bytes(total_bytes(job.files)), parent_folder(entry)));
    make_cache_entry(entry, job, world, console);
    on_first_rank(world, [&] {
      found = read_cache_entry(entry, job);
      if (found.files.empty()) throw RunError("cannot read back the tokenized text in {}.", entry);
    });
  }
  report_unusable_rows(found.unusable_rows, job.files, console);
  share_files(found.files, world);
  return found.files;
}

}  // namespace anygrid
