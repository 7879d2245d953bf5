#include "sample_cache.hpp"

#include <sstream>

#include "anygrid/core/hash.hpp"
#include "data/files/new_file.hpp"
#include "data/files/share.hpp"
#include "data/token_files/shard_file.hpp"
#include "data/token_files/text_cache.hpp"

namespace anygrid {
namespace {

constexpr Index kTokenBytes = 4;
constexpr Index kStreamBytes = 1 << 20;

/// Holds an entry's ExampleCounts.
constexpr const char* kCounts = "/counts";

/// Reads a file of numbers from its start on, a block at a time.
template <typename Number>
class NumberStream {
 public:
  explicit NumberStream(const std::string& path) : file_(path) {}

  /// Valid until the next call. Fewer at the end of the file.
  std::span<const Number> next(Index count) {
    if (at_ + count > std::ssize(block_)) {
      first_ += std::exchange(at_, 0);
      block_.resize(std::max<Index>(count, kStreamBytes / kSize));
      char* bytes = reinterpret_cast<char*>(block_.data());
      block_.resize(file_.read(first_ * kSize, bytes, std::ssize(block_) * kSize) / kSize);
      count = std::min(count, std::ssize(block_));
    }
    return std::span(block_).subspan(std::exchange(at_, at_ + count), count);
  }

 private:
  static constexpr Index kSize = sizeof(Number);

  File file_;
  std::vector<Number> block_;
  Index first_ = 0;  ///< Of the block, in the file.
  Index at_ = 0;
};

void pack_file(const TokenFile& source, const std::string& path, const PackingRules& rules,
               ExampleCounts& counts) {
  ShardFile file(path, kTokenBytes);
  std::vector<std::int32_t> tokens;
  std::vector<Index> ends;
  const auto write = [&] {
    file.append(tokens, std::exchange(ends, {}));
    tokens.clear();
  };
  Packer packer(rules, counts, [&](std::span<const std::int32_t> sample) {
    tokens.insert(tokens.end(), sample.begin(), sample.end());
    ends.push_back(std::ssize(tokens));
    if (std::ssize(tokens) * kTokenBytes >= kStreamBytes) write();
  });
  NumberStream<std::int32_t> examples(source.path);
  NumberStream<Index> index(source.index_path());
  // Rows without a token may follow the last that has one, and they are counted too.
  for (Index row = 0, begin = 0; row < source.facts.documents; ++row) {
    const std::span<const Index> end = index.next(1);
    if (end.empty() || end[0] < begin || end[0] * kTokenBytes > source.facts.bytes) {
      throw InputError("{} is damaged. Remove its folder, and the next job makes it anew.",
                       source.index_path());
    }
    if (end[0] > source.facts.tokens) break;
    packer.add(examples.next(end[0] - std::exchange(begin, end[0])));
  }
  packer.flush();
  write();
  file.sync();
}

std::string entry_for(const std::vector<TokenFile>& examples, const PackingRules& rules) {
  const std::string source = parent_folder(examples.at(0).path);
  std::uint64_t key = combine(rules.capacity, rules.packs ? 1 : 0);
  for (const TokenFile& file : examples) key = combine(key, file.facts.tokens);
  return fmt::format("{}-samples-{:016x}", source, key);
}

struct Entry {
  std::vector<TokenFile> files;
  ExampleCounts counts;
};

/// Without files if the entry is absent or, as after a purge of old files, incomplete.
Entry read_entry(const std::string& path, std::size_t files) {
  Entry entry;
  Findings findings;
  const bool is_sound = findings.attempt([&] {
    std::istringstream text(read_text_file(path + kCounts, 1024));
    for (Index* count : entry.counts.all()) text >> *count;
    if (text) entry.files = list_token_files(path, {.configured = kTokenBytes}, findings);
  });
  Index samples = 0;
  for (const TokenFile& file : entry.files) samples += file.facts.documents;
  return is_sound && entry.files.size() == files && samples == entry.counts.samples ? entry
                                                                                    : Entry{};
}

/// The ranks take the files in turn.
void make_entry(const std::string& entry, const std::vector<TokenFile>& examples,
                const PackingRules& rules, const Communicator& world,
                const TokenizingHooks& hooks) {
  std::optional<StagingFolder> staging;
  const std::string folder =
      from_first_rank(world, [&] { return staging.emplace(parent_folder(entry)).path(); });
  ExampleCounts counts;
  for (Index first = 0; first < std::ssize(examples); first += world.size()) {
    if (first > 0 && hooks.must_stop()) throw TokenizingStopped();
    world.agree([&] {
      const Index file = first + world.rank();
      if (file < std::ssize(examples))
        pack_file(examples[file], fmt::format("{}/{:05}.ds", folder, file), rules, counts);
    });
  }
  std::string text;
  for (const Index* count : counts.all())
    text += fmt::format("{}\n", world.reduced(*count, Reduce::sum));
  on_first_rank(world, [&] {
    write_new_file(folder + kCounts, text);
    publish_cache_entry(*staging, entry,
                        [&] { return !read_entry(entry, examples.size()).files.empty(); });
  });
  hooks.on_kept();
}

}  // namespace

std::vector<TokenFile> examples_as_samples(const std::vector<TokenFile>& examples,
                                           const PackingRules& rules, ExampleCounts& counts,
                                           const Communicator& world,
                                           const TokenizingHooks& hooks) {
  const std::string path = entry_for(examples, rules);
  Entry entry;
  on_first_rank(world, [&] { entry = read_entry(path, examples.size()); });
  if (world.reduced(std::ssize(entry.files), Reduce::max) == 0) {
    make_entry(path, examples, rules, world, hooks);
    on_first_rank(world, [&] {
      entry = read_entry(path, examples.size());
      if (entry.files.empty()) throw RunError("cannot read back the packed examples in {}.", path);
    });
  }
  share_files(entry.files, world);
  world.broadcast(std::span(&entry.counts, 1));
  for (std::size_t at = 0; at < counts.all().size(); ++at)
    *counts.all()[at] += *entry.counts.all()[at];
  return entry.files;
}

}  // namespace anygrid
