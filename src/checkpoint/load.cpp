#include "anygrid/checkpoint/load.hpp"

#include "anygrid/checkpoint/detail/storage.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "datasets.hpp"
#include "mover.hpp"
#include "parallel_file.hpp"
#include "verification.hpp"

namespace anygrid {
namespace {

/// Gives all ranks rank 0's datasets, but for their checksums.
void broadcast_datasets(std::vector<Dataset>& datasets, const Communicator& world) {
  struct Numbers {
    Slot slot;
    Index rows;
    Index cols;
    Index offset;
  };
  std::vector<Numbers> numbers;
  numbers.reserve(datasets.size());
  std::string names;
  for (const Dataset& dataset : datasets) {
    numbers.push_back({dataset.slot, dataset.rows, dataset.cols, dataset.offset});
    names += dataset.name + '\0';
  }
  numbers.resize(world.reduced(std::ssize(datasets), Reduce::max));
  world.broadcast(std::span(numbers));
  world.broadcast(names);
  if (world.rank() == 0) return;
  const char* name = names.c_str();
  for (const auto& [slot, rows, cols, offset] : numbers) {
    datasets.push_back({.slot = slot, .name = name, .rows = rows, .cols = cols, .offset = offset});
    name += datasets.back().name.size() + 1;
  }
}

/// Rank 0 checks the file's structure for all, and runs `inspect`, which may throw. So parallel
/// HDF5, whose ranks cannot agree on a failure, never meets damaged metadata.
std::vector<Dataset> share_datasets(const std::string& path, const Communicator& world,
                                    const std::function<void(const CheckpointReader&)>& inspect) {
  std::vector<Dataset> datasets;
  agree_on_damage(world, [&] {
    if (world.rank() != 0) return;
    const StallGuard guard = guard_disk(world);
    const CheckpointReader reader(path);
    inspect(reader);
    datasets = reader.datasets();
  });
  broadcast_datasets(datasets, world);
  return datasets;
}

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
  damage = world.first_text(damage);
  if (!damage.empty()) throw DamageError(damage);
}

void load_checkpoint(const std::string& path, Contents contents, const Layout& layout,
                     const Communicator& world, Backend& backend, const RankState& state) {
  Findings unheard;
  load_checkpoint(path, contents, layout, world, backend, state, {}, unheard);
}

void load_checkpoint(const std::string& path, Contents contents, const Layout& layout,
                     const Communicator& world, Backend& backend, const RankState& state,
                     const CheckpointConfig& config, Findings& findings) {
  const bool with_moments = contents == Contents::weights_and_moments;
  const std::vector<Dataset> datasets = share_datasets(path, world, [&](const auto& reader) {
    reader.expect_parameters(layout.table());
    if (with_moments && !reader.header().has_optimizer)
      throw InputError("{} holds no optimizer state; load only its weights", path);
  });
  const std::span wanted =
      std::span(datasets).first(layout.table().size() * (with_moments ? kSlots.size() : 1));
  Mover mover = world.agree([&] { return Mover(layout, world, device_of(backend)); });
  DirectFile direct(path, RawFile::Mode::read, datasets, world);
  const auto load_from = [&](TensorFile& file) {
    std::vector<Tally> tallies(wanted.size());
    agree_on_damage(world, [&] { mover.read(state, file, wanted, tallies); });
    file.close();
    expect_sound_values(direct, datasets, std::ssize(wanted), std::move(tallies), world);
  };
  if (!reads_in_parallel(path, config.io, world)) return load_from(direct);

  // OMPIO answers a failed read with zeros, so only pread can tell that the file is at fault.
  std::string failure;
  try {
    const auto is_used = [&](Index dataset) { return mover.moves(dataset); };
    return load_from(
        *open_parallel(path, RawFile::Mode::read, wanted, is_used, config.mpi_hints, world));
  } catch (const DamageError&) {
    failure = "it gave wrong values";
  } catch (const SharedError& error) {
    failure = error.what();
  }
  load_from(direct);
  findings.warnings.push_back(
      fmt::format("{} is sound, and was loaded by pread after MPI-IO failed: {}", path, failure));
}

CheckpointHeader verify_checkpoint(const std::string& path, const Communicator& world) {
  CheckpointHeader header;
  const std::vector<Dataset> datasets = share_datasets(
      path, world, [&](const CheckpointReader& reader) { header = reader.header(); });
  expect_sound_values(DirectFile(path, RawFile::Mode::read, datasets, world), datasets, 0, {},
                      world);
  return header;
}

}  // namespace anygrid
