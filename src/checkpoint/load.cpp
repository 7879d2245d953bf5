#include "anygrid/checkpoint/load.hpp"

#include <optional>

#include "anygrid/checkpoint/reader.hpp"
#include "datasets.hpp"
#include "mover.hpp"

namespace anygrid {
namespace {

/// Gives all ranks rank 0's datasets. Those that only rank 0 can name stay nameless elsewhere.
void broadcast_datasets(std::vector<Dataset>& datasets, const Communicator& world) {
  struct Numbers {
    Slot slot;
    Index rows;
    Index cols;
    Index offset;
  };
  std::vector<Numbers> numbers;
  numbers.reserve(datasets.size());
  for (const Dataset& dataset : datasets)
    numbers.push_back({dataset.slot, dataset.rows, dataset.cols, dataset.offset});
  numbers.resize(world.reduced(std::ssize(datasets), Reduce::max));
  world.broadcast(std::span(numbers));
  if (world.rank() == 0) return;
  for (const auto& [slot, rows, cols, offset] : numbers)
    datasets.push_back({.slot = slot, .rows = rows, .cols = cols, .offset = offset});
}

/// Tallies this rank's equal, consecutive share of all elements.
void tally_share(const RawFile& file, std::span<const Dataset> datasets, std::span<Tally> tallies,
                 const Communicator& world) {
  Index total = 0;
  for (const Dataset& dataset : datasets) total += dataset.size();
  Range share = Partition{total, world.size()}[world.rank()];
  std::vector<float> buffer(std::min(share.size(), kChunkElements));
  for (std::size_t i = 0; i < datasets.size(); ++i) {
    const Range part = intersect(share, {0, datasets[i].size()});
    for (Index first = part.begin; first < part.end; first += kChunkElements) {
      const Index count = std::min(kChunkElements, part.end - first);
      file.read(datasets[i].offset + first * kValueBytes, buffer.data(), count * kValueBytes);
      tallies[i].add(first, std::span(buffer).first(count));
    }
    share = share.shifted(-datasets[i].size());
  }
}

/// A checkpoint that all ranks read. Only rank 0 asks HDF5 where things are.
class SharedCheckpoint {
 public:
  /// `inspect` runs on rank 0, and may throw.
  SharedCheckpoint(const std::string& path, const Communicator& world,
                   const std::function<void(const CheckpointReader&)>& inspect)
      : world_(world) {
    agree_on_damage(world, [&] {
      file_.emplace(path, RawFile::Mode::read);
      if (world.rank() != 0) return;
      const CheckpointReader reader(path);
      inspect(reader);
      datasets_ = reader.datasets();
    });
    broadcast_datasets(datasets_, world);
    tallies_.resize(datasets_.size());
  }

  /// Loads the first `count` datasets.
  void load(Mover& mover, const RankState& state, Index count) {
    loaded_ = count;
    agree_on_damage(world_, [&] {
      mover.read(state, *file_, std::span(datasets_).first(count),
                 std::span(tallies_).first(count));
    });
  }

  /// Reads whatever was not loaded, then compares all checksums.
  void check() {
    agree_on_damage(world_, [&] {
      tally_share(*file_, std::span(datasets_).subspan(loaded_),
                  std::span(tallies_).subspan(loaded_), world_);
    });
    sum_over_ranks(tallies_, world_);
    agree_on_damage(world_, [&] {
      for (std::size_t i = 0; i < datasets_.size() && world_.rank() == 0; ++i)
        tallies_[i].expect_sound(file_->path(), datasets_[i]);
    });
  }

 private:
  const Communicator& world_;
  std::optional<RawFile> file_;
  std::vector<Dataset> datasets_;
  std::vector<Tally> tallies_;
  Index loaded_ = 0;
};

}  // namespace

void agree_on_damage(const Communicator& world, const std::function<void()>& action) {
  std::string damage;
  world.agree([&] {
    try {
      action();
    } catch (const DamageError& error) {
      damage = error.what();
    }
  });
  const auto witness =
      world.reduced<Index>(damage.empty() ? world.size() : world.rank(), Reduce::min);
  if (witness == world.size()) return;
  world.broadcast(damage, static_cast<int>(witness));
  throw DamageError(damage);
}

void load_checkpoint(const std::string& path, Contents contents, const Layout& layout,
                     const Communicator& world, Backend& backend, const RankState& state) {
  const bool with_moments = contents == Contents::weights_and_moments;
  SharedCheckpoint checkpoint(path, world, [&](const CheckpointReader& reader) {
    reader.expect_parameters(layout.table());
    if (with_moments && !reader.header().has_optimizer)
      throw InputError("{} holds no optimizer state; load only its weights", path);
  });
  Mover mover = world.agree([&] { return Mover(layout, world, device_of(backend)); });
  checkpoint.load(mover, state, layout.table().size() * (with_moments ? std::ssize(kSlots) : 1));
  checkpoint.check();
}

CheckpointHeader verify_checkpoint(const std::string& path, const Communicator& world) {
  CheckpointHeader header;
  SharedCheckpoint(path, world, [&](const CheckpointReader& reader) {
    header = reader.header();
  }).check();
  return header;
}

}  // namespace anygrid
