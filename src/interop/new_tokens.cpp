#include "new_tokens.hpp"

#include <map>

#include "data/files/share.hpp"

namespace anygrid::interop {
namespace {

/// One rank adds the rows in order, so that no grid changes a bit.
std::vector<float> mean_row(const BoxStream& read, const ParameterTable& stored, Index index,
                            const Communicator& world) {
  const Parameter& parameter = stored[index];
  std::vector<float> mean(parameter.cols);
  on_first_rank(world, [&] {
    std::vector<double> sums(parameter.cols);
    read(Slot::weights, index, whole_box(parameter),
         [&](Index first, std::span<const float> values) {
           for (Index at = first; const float value : values) sums[at++ % parameter.cols] += value;
         });
    for (Index col = 0; col < parameter.cols; ++col)
      mean[col] = static_cast<float>(sums[col] / static_cast<double>(parameter.rows));
  });
  world.broadcast(std::span(mean));
  return mean;
}

}  // namespace

BoxStream with_new_tokens(BoxStream read, const ParameterTable& stored, const ParameterTable& table,
                          const Communicator& world) {
  std::map<Index, std::vector<float>> means;
  for (Index index = 0; index < table.size(); ++index) {
    if (table[index].rows > stored[index].rows) means[index] = mean_row(read, stored, index, world);
  }
  return [read = std::move(read), means, &stored](Slot slot, Index parameter, Box box,
                                                  const TileReader::Consumer& consume) {
    const Range known = intersect(box.rows, {0, stored[parameter].rows});
    if (!known.empty()) read(slot, parameter, {known, box.cols}, consume);
    for (Index row = known.size(); row < box.rows.size(); ++row) {
      ensure(slot == Slot::weights, "new tokens have no moments to load");
      consume(row * box.cols.size(),
              std::span(means.at(parameter)).subspan(box.cols.begin, box.cols.size()));
    }
  };
}

}  // namespace anygrid::interop
