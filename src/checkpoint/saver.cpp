#include "anygrid/checkpoint/saver.hpp"

#include <atomic>
#include <thread>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/core/stopwatch.hpp"
#include "anygrid/core/text.hpp"
#include "datasets.hpp"
#include "draft.hpp"
#include "mover.hpp"
#include "snapshot.hpp"

namespace anygrid {
namespace {

void expect_fit_to_save(const std::vector<Dataset>& datasets, const std::vector<Tally>& tallies) {
  for (std::size_t i = 0; i < datasets.size(); ++i) {
    if (tallies[i].not_finite == 0) continue;
    throw RunError(
        "{} of the values in {} are not finite, so the run has diverged; continue from an earlier "
        "checkpoint, perhaps with a lower learning rate",
        format_count(static_cast<Index>(tallies[i].not_finite)), datasets[i].path());
  }
  for (std::size_t i = 0; i < datasets.size(); ++i) {
    if (tallies[i].copies_agree(datasets[i])) continue;
    throw RunError(
        "the ranks' copies of {} differ, which points to faulty hardware or a bug; start the job "
        "again to continue from the last checkpoint",
        datasets[i].path());
  }
}

/// Everything from an empty file to retention. Its own communicator lets it run beside training.
class Writer {
 public:
  Writer(const CheckpointConfig& config, const Layout& layout, const Communicator& team,
         Backend* device, Saver::Observer observer)
      : config_(config),
        team_(team),
        mover_(layout, team, device),
        datasets_(datasets_of(layout.table(), true)),
        observer_(std::move(observer)) {}

  /// Collective; throws on all ranks alike. `tallies` has what is known of the copies.
  SaveReport write(const RankState& state, const CheckpointHeader& header,
                   std::vector<Tally> tallies) {
    SaveReport report{header.progress.step, checkpoint_path(config_.path, header.progress.step)};
    std::optional<Draft> draft;
    finish(SavePhase::begun, [] {});
    finish(SavePhase::laid_out, [&] {
      if (leads()) draft.emplace(report.path, header, datasets_, config_.mpi_hints);
    });
    const std::string temporary = share_layout(draft);
    std::optional<RawFile> file;
    team_.agree([&] { file.emplace(temporary, RawFile::Mode::write); });
    finish(SavePhase::written, [&] {
      mover_.write(state, *file, datasets_, tallies);
      file->sync();
    });
    sum_over_ranks(tallies, team_);
    finish(SavePhase::sealed, [&] {
      expect_fit_to_save(datasets_, tallies);
      if (leads()) draft->seal(tallies);
    });
    for (std::size_t i = 0; i < datasets_.size(); ++i) datasets_[i].checksum = tallies[i].checksum;
    report.digest = digest_of(header.progress, datasets_);
    report.bytes = team_.reduced<Index>(leads() ? file->size() : 0, Reduce::max);
    publish(draft, report);
    return report;
  }

 private:
  bool leads() const { return team_.rank() == 0; }

  /// No rank goes on until all have done their part.
  template <typename Action>
  void finish(SavePhase phase, const Action& action) const {
    team_.agree([&] {
      action();
      if (observer_) observer_(phase);
    });
  }

  /// Tells all ranks the offsets, and returns the temporary file's name.
  std::string share_layout(const std::optional<Draft>& draft) {
    std::string temporary = leads() ? draft->file().path() : "";
    std::vector<Index> offsets(datasets_.size());
    for (std::size_t i = 0; i < offsets.size() && leads(); ++i)
      offsets[i] = draft->datasets()[i].offset;
    team_.broadcast(temporary);
    team_.broadcast(std::span(offsets));
    for (std::size_t i = 0; i < offsets.size(); ++i) datasets_[i].offset = offsets[i];
    return temporary;
  }

  void publish(std::optional<Draft>& draft, SaveReport& report) const {
    finish(SavePhase::renamed, [&] {
      if (leads()) draft->publish();
    });
    finish(SavePhase::announced, [&] {
      if (leads()) write_latest(config_.path, report.step);
    });
    finish(SavePhase::pruned, [&] {
      if (!leads()) return;
      report.warnings =
          apply_retention(config_.path, report.step, config_.keep_last, config_.keep_every);
    });
  }

  CheckpointConfig config_;
  const Communicator& team_;
  Mover mover_;
  std::vector<Dataset> datasets_;
  Saver::Observer observer_;
};

}  // namespace

class Saver::Work {
 public:
  Work(const CheckpointConfig& config, const Layout& layout, const Communicator& world,
       Backend& backend, const RankState& state, Observer observer)
      : layout_(layout),
        world_(world),
        team_(world.duplicate("the ranks that write a checkpoint")),
        backend_(backend),
        state_(state),
        estimate_(1 + static_cast<double>(checkpoint_file_bytes(layout)) / kAssumedBytesPerSecond) {
    const GridPoint point = layout.grid().point_of(world.rank());
    world.agree([&] {
      if (config.async_save) snapshot_.emplace(layout, point, state);
      copies_.emplace(layout, point, state, backend);
      writer_.emplace(config, layout, team_, snapshot_ ? nullptr : device_of(backend),
                      std::move(observer));
    });
  }

  void save(CheckpointHeader header) {
    ensure(!uncollected_, "the previous save has been collected");
    const Stopwatch since_asked;
    header.grid = layout_.grid();
    header.slices = layout_.slices();
    std::vector<Tally> tallies = world_.agree([&] {
      if (snapshot_) snapshot_->take(state_, backend_);
      return copies_->tally();
    });
    auto write = [this, since_asked, header = std::move(header), tallies = std::move(tallies)] {
      try {
        report_ = writer_->write(snapshot_ ? snapshot_->state() : state_, header, tallies);
        report_.seconds = since_asked.seconds();
      } catch (const std::exception& error) {
        failure_ = fmt::format("saving step {} failed: {}", header.progress.step, error.what());
      }
      ended_ = true;
    };
    ended_ = false;
    uncollected_ = true;
    if (snapshot_) {
      thread_ = std::jthread(std::move(write));
    } else {
      write();
      if (!failure_.empty()) wait();
    }
  }

  std::optional<SaveReport> poll() {
    if (!uncollected_ || world_.reduced<Index>(ended_ ? 1 : 0, Reduce::min) == 0)
      return std::nullopt;
    return wait();
  }

  std::optional<SaveReport> wait() {
    if (!std::exchange(uncollected_, false)) return std::nullopt;
    if (thread_.joinable()) thread_.join();
    world_.agree([&] {
      if (!failure_.empty()) throw RunError("{}", std::exchange(failure_, ""));
    });
    report_.seconds = world_.reduced(report_.seconds, Reduce::max);
    estimate_ =
        std::exchange(timed_, true) ? std::max(estimate_, report_.seconds) : report_.seconds;
    return report_;
  }

  double estimated_seconds() const { return estimate_; }

 private:
  const Layout& layout_;
  const Communicator& world_;
  Communicator team_;
  Backend& backend_;
  const RankState& state_;
  std::optional<Snapshot> snapshot_;
  std::optional<CopyCheck> copies_;
  std::optional<Writer> writer_;
  double estimate_;
  bool timed_ = false;
  bool uncollected_ = false;

  // The thread's until it is joined.
  SaveReport report_;
  std::string failure_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;  ///< Last, so that it is joined first.
};

Saver::Saver(const CheckpointConfig& config, const Layout& layout, const Communicator& world,
             Backend& backend, const RankState& state, Observer observer)
    : work_(std::make_unique<Work>(config, layout, world, backend, state, std::move(observer))) {}

Saver::~Saver() = default;

void Saver::save(const CheckpointHeader& header) {
  work_->save(header);
}

std::optional<SaveReport> Saver::poll() {
  return work_->poll();
}

std::optional<SaveReport> Saver::wait() {
  return work_->wait();
}

double Saver::estimated_seconds() const {
  return work_->estimated_seconds();
}

Index checkpoint_buffer_bytes(const Layout& layout, GridPoint point, bool async_save) {
  // A band, its parts, and a chunk on its way to or from a GPU.
  const Index band = std::min(TransferPlanner::kBandElements, layout.table().element_count());
  return 3 * band * kValueBytes + (async_save ? Snapshot::bytes(layout, point) : 0);
}

}  // namespace anygrid
