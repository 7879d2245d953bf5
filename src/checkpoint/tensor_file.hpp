#pragma once

#include <optional>
#include <span>
#include <string>

#include "anygrid/checkpoint/format.hpp"
#include "anygrid/checkpoint/raw_file.hpp"
#include "anygrid/comm/communicator.hpp"
#include "data/files/share.hpp"

namespace anygrid {

/// The tensors of a file that is laid out, as a team of ranks reads or writes them. Each rank makes
/// its own calls, and the stall timeout covers every one.
class TensorFile {
 public:
  TensorFile() = default;
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;
  virtual ~TensorFile() = default;

  /// Consecutive elements, from `first` on, of the file's dataset number `dataset`.
  virtual void read(Index dataset, Index first, std::span<float> values) const = 0;
  virtual void write(Index dataset, Index first, std::span<const float> values) const = 0;

  /// Makes all writes durable. Collective, and throws on all ranks alike.
  virtual void close() = 0;
};

/// pread and pwrite at the datasets' offsets. A writer's descriptor cannot read, so an NFS client
/// sends exactly the bytes that it is given.
class DirectFile final : public TensorFile {
 public:
  /// Collective. `datasets` and `team` must outlive the file.
  DirectFile(const std::string& path, RawFile::Mode mode, std::span<const Dataset> datasets,
             const Communicator& team);

  void read(Index dataset, Index first, std::span<float> values) const override;
  void write(Index dataset, Index first, std::span<const float> values) const override;
  void close() override;

  /// Does for values that another descriptor has written what write() does for its own.
  void follow_write(Index dataset, Index first, Index count) const;

  const RawFile& raw() const { return *file_; }

 private:
  Index offset_of(Index dataset, Index element) const;
  void bound_cache(Index written_bytes) const;

  RawFile::Mode mode_;
  std::span<const Dataset> datasets_;
  const Communicator& team_;
  std::optional<RawFile> file_;
  mutable Index cached_bytes_ = 0;
};

/// Applies the stall timeout to a call on the file system.
inline StallGuard guard_disk(const Communicator& team) {
  return {team, "the checkpoint's disk", StallGuard::Awaited::disk};
}

/// Runs such a call on rank 0 alone. If it throws, all ranks do.
template <typename Action>
void on_leader(const Communicator& team, const Action& action) {
  on_first_rank(team, [&] {
    const StallGuard guard = guard_disk(team);
    action();
  });
}

}  // namespace anygrid
