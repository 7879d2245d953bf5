#include "shards.hpp"

#include <array>
#include <filesystem>

#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/cores.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/data/files.hpp"
#include "core/files.hpp"
#include "data/files/new_file.hpp"
#include "data/tokenizer/identity.hpp"
#include "metadata.hpp"
#include "piece_writer.hpp"
#include "shard_file.hpp"
#include "token_files.hpp"

namespace anygrid {
namespace {

constexpr int kMostThreads = 256;
constexpr double kSecondsBetweenMeetings = 0.25;
constexpr double kSecondsBetweenLogLines = 30;

/// Appends to the first piece of each .ds file the others. The ranks take the files in turn.
class PieceJoiner {
 public:
  PieceJoiner(const ShardJob& job, const std::vector<Index>& cuts, std::string folder,
              const std::vector<InputPiece>& all, const Communicator& world)
      : job_(job), cuts_(cuts), folder_(std::move(folder)) {
    for (const InputPiece& piece : all) {
      const Index shard = std::ranges::upper_bound(cuts, piece.input.begin) - cuts.begin() - 1;
      if (shard % world.size() == world.rank()) pieces_.push_back(piece);
    }
  }

  /// Returns whether there may be more.
  bool advance() {
    if (next_ == pieces_.size()) return false;
    if (next_ == 0) refresh_names(folder_);
    const InputPiece& piece = pieces_[next_++];
    const std::string path = path_of_piece(folder_, cuts_, piece.input.begin);
    const bool is_last = std::ranges::binary_search(cuts_, piece.input.end);
    if (file_) {
      file_->absorb(path);
    } else if (std::error_code ignored;
               !is_last && std::filesystem::hard_link_count(path, ignored) > 1) {
      begin_with_copy(path);
    } else {
      file_.emplace(path, width_, piece.tokens, piece.documents);
    }
    if (is_last) finish_file();
    return true;
  }

 private:
  /// The piece is also part of a stopped job's work, which has to stay as it is.
  void begin_with_copy(const std::string& path) {
    const std::string moved = path + ".part";
    for (const char* suffix : {"", ".index"}) rename_durably(path + suffix, moved + suffix);
    file_.emplace(path, width_).absorb(moved);
  }

  void finish_file() {
    const TokenizerRecord tokenizer{job_.tokenizer_name, describe_tokenizer(job_.tokenizer).hash};
    write_new_file(file_->path() + ".metadata",
                   DatatroveMetadata{tokenizer, width_, file_->tokens()}.text());
    file_->sync();
    file_.reset();
  }

  const ShardJob& job_;
  const std::vector<Index>& cuts_;
  std::string folder_;
  int width_ = job_.width();
  std::vector<InputPiece> pieces_;
  std::size_t next_ = 0;
  std::optional<ShardFile> file_;
};

int tokenizing_threads(const Communicator& world) {
  const Communicator node = world.split_by_node();
  const int share = share_of_cores(node.all_gather(own_cores()), node.rank(), cpu_quota());
  return std::min(world.agree(threads_asked_for).value_or(share), kMostThreads);
}

/// A bar on a terminal, and otherwise a line now and then.
class TokenizingProgress {
 public:
  TokenizingProgress(Index total, const DoneWork& earlier) : total_(total) {
    for (const InputPiece& piece : earlier.pieces) {
      earlier_bytes_ += piece.input.size();
      earlier_tokens_ += piece.tokens;
    }
  }

  /// Collective.
  void show(PieceWriter& writer, const Communicator& world, Console& console) {
    std::array sums{world.agree([&] { return writer.bytes_done(); }), writer.tokens()};
    world.all_reduce(sums, Reduce::sum);
    const Index done = earlier_bytes_ + sums[0];
    const double left =
        since_start_.seconds() * static_cast<double>(total_ - done) / std::max<double>(sums[0], 1);
    const std::string text = fmt::format(
        "tokenized {} of {} into {} tokens, {} left", format_bytes(done), format_bytes(total_),
        format_count(earlier_tokens_ + sums[1]), format_duration(left));
    console.show_progress(static_cast<double>(done) / static_cast<double>(total_), text);
    if (console.is_terminal() || since_logged_.seconds() < kSecondsBetweenLogLines) return;
    console.say(text);
    since_logged_ = {};
  }

 private:
  Index total_;
  Index earlier_bytes_ = 0;
  Index earlier_tokens_ = 0;
  Stopwatch since_start_;
  Stopwatch since_logged_;
};

/// Calls `step` until it is false on all ranks, unless `goes_on` is false first; returns whether it
/// came to the end. The ranks meet often, so that all stop soon after one has failed.
template <typename Step, typename GoesOn>
bool work_in_rounds(const Communicator& world, const Step& step, const GoesOn& goes_on) {
  while (true) {
    const bool is_busy = world.agree([&] {
      const Stopwatch since_meeting;
      bool has_more = true;
      while (has_more && since_meeting.seconds() < kSecondsBetweenMeetings) has_more = step();
      return has_more;
    });
    if (world.reduced(Index{is_busy}, Reduce::sum) == 0) return true;
    if (!goes_on()) return false;
  }
}

}  // namespace

WrittenShards write_shards(const ShardJob& job, const std::string& folder,
                           const Communicator& world, Console& console, const std::string& done) {
  const std::vector<Index> cuts = cut_into_shards(job.files, job.input_bytes_per_file);
  const DoneWork earlier = DoneWork::from_text(done);
  const int threads = tokenizing_threads(world);
  const std::unique_ptr<PieceWriter> writer = world.agree([&] {
    if (path_kind(folder) != PathKind::folder) {
      throw InputError("this rank cannot see {}. All ranks must share that folder.",
                       parent_folder(folder));
    }
    return std::make_unique<PieceWriter>(
        job, cuts, folder, share_of_input(cuts, earlier.pieces, world.rank(), world.size()),
        threads);
  });
  TokenizingProgress progress(cuts.back(), earlier);
  const auto goes_on = [&] {
    progress.show(*writer, world, console);
    return !job.hooks.must_stop();
  };
  const bool is_whole = work_in_rounds(world, [&] { return writer->advance(); }, goes_on);
  console.clear_progress();
  const DoneWork own =
      world.agree([&] { return is_whole ? DoneWork{writer->finished()} : writer->stop(); });
  const std::string all = done + join(world.all_gather(own.text()), "");
  if (!is_whole) return {.unfinished = all};

  if (world.rank() == 0) {
    for (const RowTally::Count& count : earlier.rows) writer->tally().add(count);
  }
  WrittenShards written{.files = std::ssize(cuts) - 1,
                        .unusable_rows = writer->tally().conclude(world)};
  const std::vector<InputPiece> pieces = DoneWork::from_text(all).pieces;
  PieceJoiner joiner(job, cuts, folder, pieces, world);
  work_in_rounds(world, [&] { return joiner.advance(); }, [] { return true; });
  for (const InputPiece& piece : pieces) {
    written.totals.documents += piece.documents;
    written.totals.tokens += piece.tokens;
  }
  return written;
}

}  // namespace anygrid
