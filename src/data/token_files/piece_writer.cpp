#include "piece_writer.hpp"

#include <mutex>
#include <utility>

#include "anygrid/core/text.hpp"
#include "data/text/documents.hpp"
#include "data/tokenizer/encoder.hpp"
#include "shard_file.hpp"
#include "token_files.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kTaskBytes = 64 << 10;
constexpr int kTasksPerThread = 8;
constexpr std::size_t kMaxUncutBytes = 16 << 20;
constexpr Index kMostStretches = 1024;
constexpr Index kStretchWithinFile = 16 << 20;

/// A stretch of the input that one thread tokenizes.
struct Task {
  struct Part {
    std::size_t end;  ///< In `text`.
    bool starts_document;
    bool ends_document;
    bool is_void = false;  ///< With all of its document, which has proved unusable.
  };
  std::string text;
  std::vector<Part> parts;
  std::vector<Example> examples;  ///< In place of those two.
  std::vector<std::int32_t> tokens;
  std::vector<Index> document_ends;  ///< In `tokens`.
  bool voids_open_document = false;  ///< The one that earlier tasks have begun.
  std::exception_ptr failure;
};

/// Cuts the documents into tasks, and long ones where that changes no token.
class TaskSource {
 public:
  TaskSource(const ShardJob& job, Range share, RowTally& tally)
      : reader_(job.files, share, job.examples ? TextColumn() : job.text_column, &tally),
        examples_(job.examples) {}

  bool done() const { return done_; }
  void stop() { done_ = true; }
  Index bytes_done() { return reader_.bytes_done(); }

  void fill(Task& task, Encoder& encoder) {
    if (examples_) return fill_with_examples(task);
    for (int turn = 0; !done_ && task.text.size() < kTaskBytes && turn < 4096; ++turn) {
      if (in_document_) {
        continue_document(task, encoder);
        continue;
      }
      const DocumentReader::Found found = reader_.next();
      done_ = found == DocumentReader::Found::end;
      in_document_ = at_start_ = found == DocumentReader::Found::document;
    }
  }

 private:
  void fill_with_examples(Task& task) {
    std::size_t size = 0;
    for (int turn = 0; !done_ && size < kTaskBytes && turn < 4096; ++turn) {
      const DocumentReader::Found found = reader_.next();
      done_ = found == DocumentReader::Found::end;
      if (found != DocumentReader::Found::document) continue;
      std::optional<Example> example = read_example(reader_, *examples_);
      if (!example) continue;
      size += example->text.size() + example->tokens.size();
      task.examples.push_back(std::move(*example));
    }
  }

  void continue_document(Task& task, Encoder& encoder) {
    const std::size_t before = uncut_.size();
    in_document_ = !reader_.read(uncut_, before + kTaskBytes);
    if (!in_document_ && !reader_.is_usable()) {
      if (!at_start_) task.parts.push_back({.end = task.text.size(), .is_void = true});
      uncut_.clear();
      return;
    }
    const std::optional<std::size_t> cut =
        in_document_ ? encoder.find_cut(uncut_, uncut_.size() - before) : uncut_.size();
    if (!cut) {
      if (uncut_.size() < kMaxUncutBytes) return;
      reader_.fail(fmt::format(
          "a document runs on for over {} with no break between words, which is the limit. Remove "
          "or split it.",
          format_bytes(kMaxUncutBytes)));
    }
    task.text.append(uncut_, 0, *cut);
    task.parts.push_back({task.text.size(), std::exchange(at_start_, false), !in_document_});
    uncut_.erase(0, *cut);
  }

  DocumentReader reader_;
  std::optional<ExampleRules> examples_;
  std::string uncut_;
  bool in_document_ = false;
  bool at_start_ = false;
  bool done_ = false;
};

void encode_task(Task& task, Encoder& encoder, const ShardJob& job) {
  const auto append = [&](const std::vector<std::int32_t>& tokens) {
    task.tokens.insert(task.tokens.end(), tokens.begin(), tokens.end());
  };
  const TokenizerTables& tables = job.tokenizer.tables();
  for (const Example& example : task.examples) {
    encode_example(example, encoder, tables, *job.examples, task.tokens);
    task.document_ends.push_back(std::ssize(task.tokens));
  }
  std::vector<std::int32_t> prefix = job.bos ? std::vector{*job.bos} : tables.prefix;
  if (job.eos && !job.bos) prefix.clear();
  const std::vector<std::int32_t> suffix = job.eos ? std::vector{*job.eos} : tables.suffix;
  std::size_t begin = 0;
  for (const Task::Part& part : task.parts) {
    if (part.is_void) {
      task.voids_open_document |= task.document_ends.empty();
      task.tokens.resize(task.document_ends.empty() ? 0 : task.document_ends.back());
      continue;
    }
    if (part.starts_document) append(prefix);
    encoder.encode(std::string_view(task.text).substr(begin, part.end - begin), task.tokens,
                   part.starts_document);
    begin = part.end;
    if (!part.ends_document) continue;
    append(suffix);
    task.document_ends.push_back(std::ssize(task.tokens));
  }
}

}  // namespace

/// A piece is read in stretches, and a stop loses the one that is under way.
struct PieceWriter::Work {
  Work(const ShardJob& shards, const std::vector<Index>& shard_cuts, std::string path,
       std::vector<Range> inputs, int threads)
      : job(shards),
        cuts(shard_cuts),
        folder(std::move(path)),
        pieces(std::move(inputs)),
        tally(job.files),
        tasks(threads * kTasksPerThread) {
    Index bytes = 0;
    for (const Range piece : pieces) bytes += piece.size();
    encoders.reserve(threads);
    for (int i = 0; i < threads; ++i) encoders.emplace_back(job.tokenizer.tables(), 8 * bytes);
    for (Index end = 0; const TextFile& text : job.files)
      file_ends.push_back(end += text.facts.bytes);
  }

  /// The number of files, beyond the last byte.
  Index file_at(Index byte) const {
    return std::ranges::upper_bound(file_ends, byte) - file_ends.begin();
  }

  /// Where an input file ends, or some way into one that can be entered. Each stretch opens files
  /// anew and lets the threads run dry, so none is short.
  Index end_of_stretch(Index begin) const {
    const Index least =
        std::max<Index>(cuts.back() / kMostStretches, tasks.size() * kTaskBytes / 4);
    const Index last = file_at(begin + least - 1);
    if (last == std::ssize(job.files)) return cuts.back();
    if (!can_be_entered(job.files[last])) return file_ends[last];
    return std::min(file_ends[last], begin + std::max(least, kStretchWithinFile));
  }

  void begin_stretch() {
    const Range piece = pieces[finished.size()];
    if (!file) {
      file.emplace(path_of_piece(folder, cuts, piece.begin), job.width());
      settled = {{piece.begin, piece.begin}};
    }
    stretch = intersect({settled.input.end, end_of_stretch(settled.input.end)}, piece);
    const Index first = file_at(stretch.begin);
    if (first < std::ssize(job.files)) settled_rows = tally.of(first);
    source.emplace(job, stretch, tally);
  }

  void end_stretch() {
    source.reset();
    settled = {{settled.input.begin, stretch.end}, file->tokens(), file->documents()};
    settled_bytes += stretch.size();
    if (settled.input == pieces[finished.size()]) close_piece();
  }

  void close_piece() {
    file->sync();
    file.reset();
    finished.push_back(settled);
  }

  /// Threads take turns at reading, so that one reads while the others encode.
  void encode_tasks() {
    std::mutex reading;
    std::size_t filled = 0;
#pragma omp parallel for num_threads(encoders.size())
    for (Encoder& encoder : encoders) {
      for (std::unique_lock lock(reading); filled < tasks.size();) {
        Task& task = tasks[filled++];
        try {
          source->fill(task, encoder);
          lock.unlock();
          encode_task(task, encoder, job);
        } catch (...) {
          task.failure = std::current_exception();
          if (lock.owns_lock()) source->stop();
        }
        if (!lock.owns_lock()) lock.lock();
      }
    }
  }

  void write(Task& task) {
    if (task.failure) std::rethrow_exception(task.failure);
    tokens -= file->tokens();
    if (task.voids_open_document) file->drop_open_document();
    file->append(task.tokens, std::move(task.document_ends));
    tokens += file->tokens();
    task = {};
  }

  const ShardJob& job;
  const std::vector<Index>& cuts;
  std::string folder;
  std::vector<Range> pieces;
  RowTally tally;
  std::vector<Task> tasks;
  std::vector<Encoder> encoders;
  std::vector<Index> file_ends;
  std::vector<InputPiece> finished;
  Index tokens = 0;

  std::optional<ShardFile> file;
  std::optional<TaskSource> source;
  Range stretch;

  // As they were before that stretch: the open piece, and the rows of the stretch's first file.
  InputPiece settled;
  RowTally::Count settled_rows;
  Index settled_bytes = 0;
};

PieceWriter::PieceWriter(const ShardJob& job, const std::vector<Index>& cuts, std::string folder,
                         std::vector<Range> pieces, int threads)
    : work_(std::make_unique<Work>(job, cuts, std::move(folder), std::move(pieces), threads)) {}

PieceWriter::~PieceWriter() = default;

bool PieceWriter::advance() {
  Work& work = *work_;
  if (work.finished.size() == work.pieces.size()) return false;
  if (!work.source) work.begin_stretch();
  work.encode_tasks();
  for (Task& task : work.tasks) work.write(task);
  if (work.source->done()) work.end_stretch();
  return work.finished.size() < work.pieces.size();
}

Index PieceWriter::bytes_done() {
  return work_->settled_bytes + (work_->source ? work_->source->bytes_done() : 0);
}

Index PieceWriter::tokens() const {
  return work_->tokens;
}

RowTally& PieceWriter::tally() {
  return work_->tally;
}

const std::vector<InputPiece>& PieceWriter::finished() const {
  return work_->finished;
}

DoneWork PieceWriter::stop() {
  Work& work = *work_;
  DoneWork done;
  const Index counted = work.source ? work.settled_rows.file : std::ssize(work.job.files);
  for (Index file = 0; file < counted; ++file) done.rows.push_back(work.tally.of(file));
  if (work.source) done.rows.push_back(work.settled_rows);
  std::erase_if(done.rows, [](const RowTally::Count& count) { return count.rows == 0; });

  if (work.file && work.settled.input.empty()) {
    const std::string path = work.file->path();
    work.file.reset();
    remove_shard_file(path);
  } else if (work.file) {
    work.file->cut_back(work.settled.tokens, work.settled.documents);
    work.close_piece();
  }
  done.pieces = work.finished;
  return done;
}

}  // namespace anygrid
