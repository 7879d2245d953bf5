#include "rounding_check.hpp"

namespace anygrid {
namespace {

constexpr Index kRunElements = Index{2} << 20U;

/// Adds the checksum of `values` as bf16, of which the first is element `first` of its unit.
void add_rounded_checksum(Tensor checksum, Tensor values, Index first,
                          const RoundingScratch& scratch, Backend& backend) {
  for (Index at = 0; at < values.size(); at += kRunElements) {
    const Range run{0, std::min(kRunElements, values.size() - at)};
    Tensor narrow = values.elements(run.shifted(at));
    if (narrow.dtype == DType::f32) {
      backend.copy(scratch.narrow.elements(run), narrow);
      narrow = scratch.narrow.elements(run);
    }
    backend.copy(scratch.wide.elements(run), narrow);
    backend.add_checksum(checksum, scratch.wide.elements(run), first + at, run.size());
  }
}

/// For each unit, the checksum of all its bf16 weights; then for each, that of its master shard.
std::vector<std::uint64_t> take_checksums(const OptimizerBuffers& buffers, Backend& backend) {
  const RoundingScratch& scratch = buffers.rounding;
  const Index units = std::ssize(buffers.state);
  const auto checksum = [&](Index row) { return scratch.checksums.row_range({row, row + 1}); };
  backend.zero(scratch.checksums);
  for (Index index = 0; index < units; ++index) {
    const UnitState& unit = buffers.state[index];
    add_rounded_checksum(checksum(index), buffers.compute[index], 0, scratch, backend);
    add_rounded_checksum(checksum(units + index), unit[Slot::weights].part(unit.shard),
                         unit.shard.begin, scratch, backend);
  }
  std::vector<std::uint64_t> pairs(scratch.checksums.size());
  backend.download(view_of(pairs), scratch.checksums);
  std::vector<std::uint64_t> checksums(2 * units);
  for (Index row = 0; row < 2 * units; ++row) checksums[row] = pairs[2 * row];
  return checksums;
}

}  // namespace

RoundingScratch allocate_rounding_scratch(Arena& arena, Index units, Index largest_unit) {
  const Index run = std::min(kRunElements, largest_unit);
  return {arena.take(Use::scratch, DType::bf16, 1, run),
          arena.take(Use::scratch, DType::f32, 1, run),
          arena.take(Use::scratch, DType::u64, 2 * units, 2)};
}

void expect_rounded_masters(const OptimizerSetup& setup, const OptimizerBuffers& buffers,
                            Backend& backend, const Grid& grid) {
  if (buffers.rounding.checksums.empty()) return;
  std::vector<std::uint64_t> checksums =
      grid.world().agree([&] { return take_checksums(buffers, backend); });
  const std::span expected = std::span(checksums).subspan(buffers.state.size());
  std::vector<std::uint64_t> of_experts(expected.begin(), expected.end());
  grid.dp_host().all_reduce(expected, Reduce::sum);  // The checksums of parts add up.
  grid.expert_dp_host().all_reduce(of_experts, Reduce::sum);
  grid.world().agree([&] {
    for (std::size_t index = 0; index < expected.size(); ++index) {
      const bool is_experts = setup.layout.table().holds_experts(buffers.state[index].unit);
      if (checksums[index] == (is_experts ? of_experts[index] : expected[index])) continue;
      throw RunError(
          "the bf16 weights of {} or a parameter stored with it differ from the master weights, "
          "which points to faulty hardware or a bug. Nothing was saved; start the job again to "
          "continue from the last checkpoint",
          setup.layout.table()[buffers.state[index].layout.blocks.front().parameter].name);
    }
  });
}

}  // namespace anygrid
