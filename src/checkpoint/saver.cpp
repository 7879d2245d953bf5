#include "anygrid/checkpoint/saver.hpp"

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/load.hpp"
#include "anygrid/core/stopwatch.hpp"
#include "copy_check.hpp"
#include "core/files.hpp"
#include "datasets.hpp"
#include "retention.hpp"
#include "snapshot.hpp"
#include "team_task.hpp"
#include "verification.hpp"
#include "writer.hpp"

namespace anygrid {

/// Up to three threads are at work: the caller's, one that saves, and one that reads back.
class Saver::Work {
 public:
  Work(const CheckpointConfig& config, const Layout& layout, const Communicator& world,
       Backend& backend, Observer observer)
      : config_(config),
        layout_(layout),
        world_(world),
        writers_(world.duplicate("the ranks that write a checkpoint")),
        readers_(world.duplicate("the ranks that read a checkpoint back")),
        backend_(backend),
        retention_(config),
        estimate_(1 + static_cast<double>(checkpoint_file_bytes(layout)) / kAssumedBytesPerSecond) {
    const GridPoint point = layout.grid().point_of(world.rank());
    const Storage storage = choose_storage(config, world);
    world.agree([&] {
      if (config.async_save) snapshot_.emplace(layout, point);
      copies_.emplace(layout, point, backend);
      writer_.emplace(config.path, storage, layout, writers_,
                      snapshot_ ? nullptr : device_of(backend), std::move(observer));
      if (world.rank() == 0) retention_.resume_commands();
    });
  }

  void save(CheckpointHeader header, const RankState& live) {
    ensure(!saving_.is_uncollected(), "the previous save has been collected");
    const Stopwatch since_asked;
    header.grid = layout_.grid();
    header.factors = layout_.factors();
    header.slices = layout_.slices();
    std::vector<Tally> tallies = world_.agree([&] {
      if (snapshot_) snapshot_->take(live, backend_);
      return copies_->tally(live);
    });
    step_ = header.progress.step;
    needs_read_back_ = !has_read_back_ && !reading_.is_uncollected();
    const RankState& state = snapshot_ ? snapshot_->state() : live;
    saving_.start([this, &state, since_asked, header = std::move(header),
                   tallies = std::move(tallies)] { write(state, header, tallies, since_asked); },
                  snapshot_ ? TeamTask::Where::background : TeamTask::Where::foreground);
    if (!snapshot_) finished_ = collect_save();
  }

  std::optional<SaveReport> poll() {
    if (reading_.has_ended(world_)) collect_read_back();
    return finished_ || saving_.has_ended(world_) ? collect_save() : std::nullopt;
  }

  std::optional<SaveReport> wait() {
    std::optional<SaveReport> saved = collect_save();
    if (reading_.is_uncollected()) collect_read_back();
    if (saved) take_warnings(saved->warnings);
    return saved;
  }

  std::optional<SaveReport> collect_save() {
    if (!saving_.is_uncollected()) return std::exchange(finished_, std::nullopt);
    world_.agree([&] {
      try {
        saving_.collect();
      } catch (const std::exception& error) {
        throw failure_of(step_, error.what());
      }
    });
    report_.seconds = world_.reduced(report_.seconds, Reduce::max);
    estimate_ =
        std::exchange(timed_, true) ? std::max(estimate_, report_.seconds) : report_.seconds;
    if (needs_read_back_) start_read_back();
    return report_;
  }

  void hurry() { hurries_ = true; }

  void take_warnings(std::vector<std::string>& warnings) {
    std::ranges::move(std::exchange(warnings_, {}), std::back_inserter(warnings));
    // While a save runs, retention may hold its lock through a slow disk.
    if (!saving_.is_uncollected() && !reading_.is_uncollected())
      std::ranges::move(retention_.take_warnings(), std::back_inserter(warnings));
  }

  std::vector<std::string> files_in_use() const { return retention_.files_in_use(); }

  double estimated_seconds() const { return estimate_; }

 private:
  void write(const RankState& state, const CheckpointHeader& header,
             const std::vector<Tally>& tallies, const Stopwatch& since_asked) {
    const Stopwatch waiting;
    const bool is_crowded = wait_for_room();
    const double waited = waiting.seconds();
    try {
      report_ = writer_->write(state, header, tallies);
    } catch (const SharedError& error) {
      if (!is_crowded || !is_lack_of_room(error.what())) throw;
      reading_.await();
      report_ = writer_->write(state, header, tallies);
    }
    on_leader(writers_, [&] { retention_.note_published(report_.step); });
    if (!needs_read_back_) writer_->reach(SavePhase::pruned, writers_);
    report_.warnings = retention_.take_warnings();
    report_.seconds = since_asked.seconds() - waited;
  }

  /// Users plan their quota on keep_last + 1 files, so a save waits while the read-back holds
  /// retention up. Returns whether hurry() has cut that short.
  bool wait_for_room() {
    bool is_held_up = false;
    on_leader(writers_, [&] { is_held_up = reading_.is_running() && retention_.is_held_up(); });
    const auto must_wait = [&] { return is_held_up && !hurries_; };
    // In short turns, or the other ranks would take a long read-back for a stall of rank 0.
    do {
      for (const Stopwatch turn; must_wait() && turn.seconds() < 0.25;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        is_held_up = reading_.is_running();
      }
    } while (writers_.reduced<Index>(must_wait() ? 1 : 0, Reduce::max) > 0);
    return writers_.reduced<Index>(is_held_up ? 1 : 0, Reduce::max) > 0;
  }

  void start_read_back() {
    read_step_ = report_.step;
    const auto read = [this, saved = writer_->last_saved()] {
      try {
        read_back(saved, readers_);
      } catch (const SharedError& error) {  // A failed call says nothing about the file.
        read_failure_ = error.what();
        return;
      }
      on_leader(readers_, [&] { retention_.note_read_back(); });
      writer_->reach(SavePhase::pruned, readers_);
    };
    reading_.start(read, TeamTask::Where::background);
  }

  void collect_read_back() {
    try {
      agree_on_damage(world_, [&] { reading_.collect(); });
    } catch (const DamageError& damage) {
      withdraw_damaged(damage);
    } catch (const SharedError& error) {
      world_.agree([&] { throw failure_of(read_step_, error.what()); });
    }
    has_read_back_ = read_failure_.empty();
    for (std::string& warning : retention_.take_warnings()) warnings_.push_back(std::move(warning));
    if (!has_read_back_ && world_.rank() == 0) {
      warnings_.push_back(fmt::format(
          "step {} was not read back, so no older checkpoint is removed until a later one is: {}",
          read_step_, read_failure_));
    }
    read_failure_.clear();
  }

  /// Always throws.
  void withdraw_damaged(const DamageError& damage) {
    saving_.await();  // It writes latest.txt too.
    std::string target;
    on_leader(world_, [&] { target = withdraw(config_.path, read_step_); });
    world_.agree([&] {
      throw failure_of(
          read_step_,
          fmt::format("it did not read back as it was written: {}. It is now {}, and no older "
                      "checkpoint was removed. Check the file system before starting again",
                      damage.what(), target));
    });
  }

  RunError failure_of(Index step, const std::string& reason) const {
    return RunError("saving step {} failed: {}", step,
                    world_.rank() == 0 ? with_retention_advice(reason, config_) : reason);
  }

  CheckpointConfig config_;
  const Layout& layout_;
  const Communicator& world_;
  Communicator writers_;
  Communicator readers_;
  Backend& backend_;
  std::optional<Snapshot> snapshot_;
  std::optional<CopyCheck> copies_;
  std::optional<Writer> writer_;
  Retention retention_;
  double estimate_;
  bool timed_ = false;
  std::atomic<bool> hurries_ = false;
  std::optional<SaveReport> finished_;  ///< A foreground save that the caller has yet to collect.
  std::vector<std::string> warnings_;

  Index step_ = 0;                ///< Of the last save.
  bool needs_read_back_ = false;  ///< Likewise.
  Index read_step_ = 0;
  bool has_read_back_ = false;

  // Each is its task's until that is collected.
  SaveReport report_;
  std::string read_failure_;
  // Last, so that they are joined first. A save may wait for the read-back.
  TeamTask reading_;
  TeamTask saving_;
};

Saver::Saver(const CheckpointConfig& config, const Layout& layout, const Communicator& world,
             Backend& backend, Observer observer)
    : work_(std::make_unique<Work>(config, layout, world, backend, std::move(observer))) {}

Saver::Saver(const CheckpointConfig& config, const Layout& layout, const Communicator& world,
             Backend& backend, const RankState& state, Observer observer)
    : Saver(config, layout, world, backend, std::move(observer)) {
  only_state_ = &state;
}

Saver::~Saver() = default;

void Saver::save(const CheckpointHeader& header, const RankState& state) {
  work_->save(header, state);
}

void Saver::save(const CheckpointHeader& header) {
  ensure(only_state_ != nullptr, "the saver was given its state");
  save(header, *only_state_);
}

std::optional<SaveReport> Saver::poll() {
  return work_->poll();
}

std::optional<SaveReport> Saver::wait() {
  return work_->wait();
}

std::optional<SaveReport> Saver::wait_until_published() {
  return work_->collect_save();
}

void Saver::hurry() {
  work_->hurry();
}

void Saver::report(Findings& findings) {
  work_->take_warnings(findings.warnings);
}

std::vector<std::string> Saver::files_in_use() const {
  return work_->files_in_use();
}

double Saver::estimated_seconds() const {
  return work_->estimated_seconds();
}

Index checkpoint_buffer_bytes(const Layout& layout, GridPoint point, bool async_save) {
  // A band, its parts, a chunk on its way to or from a GPU, and one that is read back.
  const Index band = std::min(TransferPlanner::kBandElements, layout.table().element_count());
  // Parallel HDF5 keeps each dataset open that a rank moves. Only experts make them many.
  constexpr Index kOpenDatasetBytes = 13 << 10;
  Index experts = 0;
  for (const UnitId unit : layout.stored_units(point.pp))
    experts += layout.table().holds_experts(unit) ? layout.experts_of(0).size() : 0;
  const Index datasets = experts * ParameterTable::kExpertParameters * std::ssize(kSlots) /
                         (layout.grid().dp / layout.factors().ep);
  return 4 * band * kValueBytes + (layout.grid().ranks() > 1 ? datasets * kOpenDatasetBytes : 0) +
         (async_save ? Snapshot::bytes(layout, point) : 0);
}

}  // namespace anygrid
