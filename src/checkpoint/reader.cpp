#include "anygrid/checkpoint/reader.hpp"

#include <optional>
#include <tuple>

#include "anygrid/config/load.hpp"
#include "datasets.hpp"
#include "structure.hpp"
#include "tally.hpp"

namespace anygrid {
namespace {

const Dataset* find_dataset(const std::vector<Dataset>& sorted, Slot slot,
                            const std::string& name) {
  const auto found = std::partition_point(sorted.begin(), sorted.end(), [&](const Dataset& other) {
    return std::tie(other.slot, other.name) < std::tie(slot, name);
  });
  return found != sorted.end() && found->slot == slot && found->name == name ? &*found : nullptr;
}

std::optional<ModelConfig> saved_model(const CheckpointHeader& header) {
  try {
    return parse_saved_config(header.config).model;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Names the dataset that is at fault, if that can be found out quickly.
[[noreturn]] void explain_wrong_digest(const CheckpointReader& reader) {
  const std::optional<ModelConfig> model = saved_model(reader.header());
  if (model && model->layers <= std::ssize(reader.datasets()))
    reader.expect_parameters(ParameterTable(*model));
  if (bytes_for(reader.datasets()) < Index{1} << 30) {
    for (const Dataset& dataset : reader.datasets())
      reader.stream(dataset, [](Index, std::span<const float>) {});
  }
  throw DamageError(reader.path(), "its step, datasets and checksums do not match its digest");
}

}  // namespace

CheckpointReader::CheckpointReader(const std::string& path) : file_(path, RawFile::Mode::read) {
  FileStructure structure = read_structure(file_);
  header_ = std::move(structure.header);
  datasets_ = std::move(structure.datasets);
  if (digest_of(header_.progress, datasets_) != header_.digest) explain_wrong_digest(*this);
  Index unclaimed = file_.size();
  for (const Dataset& dataset : datasets_) {
    unclaimed -= dataset.size() * kValueBytes;
    if (unclaimed < 0) throw DamageError(path, "its datasets overlap");
  }
}

const Dataset* CheckpointReader::find(Slot slot, const std::string& name) const {
  return find_dataset(datasets_, slot, name);
}

void CheckpointReader::expect_parameters(const ParameterTable& table) const {
  const std::vector<Dataset> expected = datasets_of(table, header_.has_optimizer);
  for (const Dataset& wanted : expected) {
    const Dataset* found = find(wanted.slot, wanted.name);
    if (found == nullptr) throw DamageError(path(), wanted.path() + " is missing");
    if (found->shape() != wanted.shape()) {
      throw DamageError(path(), fmt::format("{} has the shape {} instead of {}", wanted.path(),
                                            found->shape(), wanted.shape()));
    }
  }
  for (const Dataset& dataset : datasets_) {
    if (find_dataset(expected, dataset.slot, dataset.name) == nullptr)
      throw DamageError(path(), dataset.path() + " is no parameter of the model");
  }
}

void CheckpointReader::stream(const Dataset& dataset, const Consumer& consume) const {
  constexpr Index kLongestRow = 16 * kChunkElements;
  if (dataset.cols > kLongestRow)
    throw DamageError(path(),
                      fmt::format("{} has rows of {} values", dataset.path(), dataset.cols));
  const Index rows = std::clamp<Index>(kChunkElements / dataset.cols, 1, dataset.rows);
  std::vector<float> buffer(rows * dataset.cols);
  Tally tally;
  for (Index first = 0; first < dataset.size(); first += std::ssize(buffer)) {
    const auto values =
        std::span(buffer).first(std::min(std::ssize(buffer), dataset.size() - first));
    read(dataset, first, values);
    tally.add(first, values);
    consume(first, values);
  }
  tally.expect_sound(path(), dataset);
}

void CheckpointReader::read(const Dataset& dataset, Index first, std::span<float> out) const {
  ensure(first >= 0 && first + std::ssize(out) <= dataset.size(), "a read lies within its dataset");
  file_.read(dataset.offset + first * kValueBytes, out.data(), std::ssize(out) * kValueBytes);
}

}  // namespace anygrid
