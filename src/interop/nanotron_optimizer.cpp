#include "nanotron_optimizer.hpp"

#include "core/json.hpp"
#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "model_json.hpp"
#include "nanotron_config.hpp"
#include "torch/torch_file.hpp"

namespace anygrid::interop {
namespace {

/// nanotron writes its grid's sizes as strings.
int grid_size(const Json& config, const char* key, const std::string& path) {
  const Json& value = member(member(config, "parallelism"), key);
  const auto size = parse_number<int>(value.is_string() ? value.get<std::string>() : value.dump());
  if (size && *size >= 1 && *size <= 1 << 20) return *size;
  throw InputError("{}: parallelism.{} is {}; copy the checkpoint again", path, key,
                   excerpt(value));
}

/// PyTorch counts each parameter's updates in a float32 scalar.
Index adam_step_in(TorchFile& file) {
  const auto& states = file.root()["state"].items();
  if (states.empty()) return 0;
  const PickledValue& step = (*states.front().second)["step"];
  double count = step.number().value_or(-1);
  if (const auto* tensor = step.as<PickledTensor>(); tensor != nullptr && tensor->shape.empty()) {
    const StoredTensor stored = file.locate(*tensor);
    check_element_type("step", stored);
    float value = 0;
    read_elements(RawFile(stored.file, RawFile::Mode::read), stored, 0, {&value, 1});
    count = value;
  }
  if (count >= 0 && count < 0x1p53) return static_cast<Index>(count);
  throw InputError("{} holds the state of an optimizer other than AdamW", file.path());
}

Index number_of(const PickledValue& index) {
  return index.as<Index>() != nullptr ? *index.as<Index>() : -1;
}

/// Each file numbers its parameters in its own way.
std::map<Index, std::string_view> names_in(const TorchFile& file) {
  const PickledValue& listed = file.root()["names"];
  if (listed.as<PickledDict>() == nullptr) {
    throw InputError("{} is not the state of nanotron's optimizer: it names no parameters",
                     file.path());
  }
  std::map<Index, std::string_view> names;
  for (const auto& [index, name] : listed.items()) names[number_of(*index)] = name->text();
  return names;
}

/// The TP rank whose weight file this is. Those that repeat on every rank do not name one.
Index tp_rank_of(const Tile& weight) {
  constexpr std::string_view kField = "tp-rank-";
  const std::string_view name = base_name(weight.tensor.file);
  const std::size_t at = name.find(kField);
  if (at == std::string_view::npos) return 0;
  return parse_number<int>(split(name.substr(at + kField.size()), '-').front()).value_or(0);
}

/// A range of a matrix's elements: the end of a row, whole rows, and the start of a row.
std::array<Box, 3> boxes_of_flat(Range flat, Index cols) {
  const Index first = flat.begin / cols;
  const Index last = std::max((flat.end - 1) / cols, first);
  const auto in_row = [&](Index row) {
    return Box{{row, row + 1}, intersect(flat.shifted(-row * cols), {0, cols})};
  };
  return {in_row(first), Box{{first + 1, std::max(last, first + 1)}, {0, cols}},
          last > first ? in_row(last) : Box{}};
}

/// Adds what `stored`, which has the elements `flat` of a shard, holds of that shard's tile.
void add_flat_tiles(const Tile& weight, const StoredTensor& stored, Range flat,
                    std::vector<Tile>& tiles) {
  const Index cols = weight.row_length();
  // From the shard's rows and columns to the parameter's.
  const Index down = weight.box.rows.begin - weight.first / cols;
  const Index right = weight.box.cols.begin - weight.first % cols;
  for (const Box& local : boxes_of_flat(flat, cols)) {
    const Box box{intersect(local.rows.shifted(down), weight.box.rows),
                  intersect(local.cols.shifted(right), weight.box.cols)};
    if (box.size() == 0) continue;
    tiles.push_back(
        {stored, box, (box.rows.begin - down) * cols + box.cols.begin - right - flat.begin});
  }
}

/// The same for one expert, whose matrix is stored transposed. `flat` counts from that matrix.
void add_expert_tiles(const Tile& weight, const StoredTensor& stored, Range flat,
                      std::vector<Tile>& tiles) {
  const Index outputs = weight.tensor.shape[0];
  const Index first_row = weight.first / weight.row_length();
  const Range own = intersect(flat, {0, outputs * weight.row_length()});
  if (own.empty()) return;
  for (const Box& theirs : boxes_of_flat(own, outputs)) {
    const Box box{intersect(theirs.cols.shifted(-first_row), weight.box.rows), theirs.rows};
    if (box.size() == 0) continue;
    const Index corner = box.cols.begin * outputs + box.rows.begin + first_row - flat.begin;
    tiles.push_back({{stored.file,
                      stored.dtype,
                      {box.rows.size(), box.cols.size()},
                      stored.offset + corner * element_bytes(stored.dtype),
                      {1, outputs}},
                     box});
  }
}

}  // namespace

OptimizerFiles OptimizerFiles::find(const std::string& step_folder) {
  OptimizerFiles files{.folder = step_folder + "/optimizer", .ending = ".pt"};
  const std::string path = files.folder + "/optimizer_config.json";
  if (!is_file(path)) throw missing_from_step(path);
  // With ZeRO it lists every replica's part of every tensor.
  const Json config =
      parse_json_object(read_text_file(path, kMostJsonBytes), path, {.most_values = 20'000'000});
  files.is_zero = member(config, "type") == "ZeroDistributedOptimizer";
  files.grid = {grid_size(config, "tp_size", path),
                files.is_zero ? grid_size(config, "dp_size", path) : 1,
                grid_size(config, "pp_size", path)};
  std::set<std::string, std::less<>> listed;
  for (const std::string& file : list_folder(files.folder)) {
    const std::string& name = *listed.emplace(base_name(file)).first;
    const std::size_t at = name.find("_exp-0-of-");
    if (at != std::string::npos && name.ends_with(".pt")) files.ending = name.substr(at);
  }
  if (listed.size() == 1 && member(config, "parallelism").contains("expert_parallel_size")) {
    files.ending = fmt::format("_exp-0-of-{}.pt", grid_size(config, "expert_parallel_size", path));
  }
  for (Index file = 0; file < files.count(); ++file) {
    if (listed.contains(base_name(files.path(file)))) continue;
    throw missing_from_step(files.path(file));
  }
  return files;
}

std::string OptimizerFiles::path(Index file) const {
  const std::string replica = is_zero ? fmt::format("_dp-{}-of-{}", file % grid.dp, grid.dp) : "";
  return fmt::format("{}/optimizer_pp-{}-of-{}{}_tp-{}-of-{}{}", folder, file / grid.dp % grid.pp,
                     grid.pp, replica, file / grid.dp / grid.pp, grid.tp, ending);
}

OptimizerFiles::Settings OptimizerFiles::read_settings() const {
  TorchFile file(path(0));
  Settings settings{.adam_step = adam_step_in(file)};
  std::map<Index, std::string_view> names = names_in(file);
  for (const PickledValue* group : file.root()["param_groups"].elements()) {
    if ((*group)["weight_decay"].number() != 0) continue;
    for (const PickledValue* index : (*group)["params"].elements())
      settings.undecayed.emplace(names[number_of(*index)].substr(0, TorchFile::kLongestName));
  }
  return settings;
}

void OptimizerFiles::share(const Communicator& world) {
  world.broadcast(folder);
  world.broadcast(std::span(&grid, 1));
  world.broadcast(std::span(&is_zero, 1));
  world.broadcast(ending);
}

void NanotronOptimizer::Part::set(Slot slot, std::string_view name, const StoredTensor& stored) {
  check_element_type(std::string(name), stored);
  Index count = 1;
  for (const Index extent : stored.shape) count *= extent;
  const bool is_first = std::ranges::none_of(kSlots, [&](Slot other) { return has(other); });
  if (!stored.strides.empty() || (!is_first && count != elements)) {
    throw InputError("{}: the state of {} does not have its weights' shape", stored.file, name);
  }
  elements = count;
  offsets[static_cast<std::size_t>(slot)] = stored.offset;
  auto& dtype = dtypes[static_cast<std::size_t>(slot)] = {};
  stored.dtype.copy(dtype.data(), dtype.size() - 1);
}

NanotronOptimizer::NanotronOptimizer(OptimizerFiles files, const ParameterTable& table, int rank,
                                     int ranks)
    : files_(std::move(files)), table_(table) {
  std::map<std::string, Index, std::less<>> tensors;
  for (Index i = 0; i < table.size(); ++i)
    tensor_of_.push_back(tensors.emplace(nanotron_name(table[i].name), i).first->second);
  for (Index file = rank; file < files_.count(); file += ranks) read_file(file, tensors);
  sort_parts();
}

void NanotronOptimizer::read_file(Index number,
                                  const std::map<std::string, Index, std::less<>>& tensors) {
  TorchFile file(files_.path(number));
  std::map<Index, std::string_view> names = names_in(file);
  adam_steps_.push_back({number, adam_step_in(file)});
  std::map<Index, Part> parts;
  const auto add = [&](std::string_view name, Slot slot, const PickledValue& value) {
    const auto tensor = tensors.find(name);
    if (tensor == tensors.end() || value.as<PickledTensor>() == nullptr) return;
    Part& part = parts.try_emplace(tensor->second, Part{tensor->second, number}).first->second;
    part.set(slot, name, file.locate(*value.as<PickledTensor>()));
  };
  for (const auto& [name, master] : file.root()["gradient_accumulator"].items())
    add(name->text(), Slot::weights, *master);
  for (const auto& [index, state] : file.root()["state"].items()) {
    add(names[number_of(*index)], Slot::exp_avg, (*state)["exp_avg"]);
    add(names[number_of(*index)], Slot::exp_avg_sq, (*state)["exp_avg_sq"]);
  }
  for (const auto& [tensor, part] : parts) parts_.push_back(part);
  for (const CheckedBytes& storage : file.storages())
    storages_.push_back({number, storage.bytes, storage.crc});
}

void NanotronOptimizer::sort_parts() {
  std::ranges::sort(parts_, {}, [](const Part& part) { return std::pair(part.tensor, part.file); });
}

void NanotronOptimizer::gather(const Communicator& world) {
  gather_records(parts_, world);
  gather_records(storages_, world);
  gather_records(adam_steps_, world);
  sort_parts();
}

bool NanotronOptimizer::has(Slot slot) const {
  if (slot != Slot::weights) return adam_steps_.front().step > 0;
  return std::ranges::any_of(parts_, [](const Part& part) { return part.has(Slot::weights); });
}

std::span<const NanotronOptimizer::Part> NanotronOptimizer::parts_of(Index parameter,
                                                                     const Tile& weight) const {
  const auto from = [&](Index file) {
    return std::ranges::lower_bound(
        parts_, std::pair(tensor_of_[parameter], file), {},
        [](const Part& part) { return std::pair(part.tensor, part.file); });
  };
  const Index replicas = files_.grid.dp;
  const Index of_one_rank = replicas * files_.grid.pp;
  const auto first = from(tp_rank_of(weight) * of_one_rank);
  if (first == from((tp_rank_of(weight) + 1) * of_one_rank)) return {};
  // A tied matrix is on the last stage too.
  return {first, from((first->file / replicas + 1) * replicas)};
}

void NanotronOptimizer::expect_complete(const TiledModel& weights) const {
  for (const auto& [file, step] : adam_steps_) {
    // A rank without parameters counts no updates.
    if (step == adam_steps_.front().step || (step == 0 && file > 0)) continue;
    throw InputError("{} has had {} updates, but {} has had {}; copy the checkpoint again",
                     files_.path(file), step, files_.path(0), adam_steps_.front().step);
  }
  std::vector<Slot> slots;
  std::ranges::copy_if(kSlots, std::back_inserter(slots), [&](Slot slot) { return has(slot); });
  for (Index parameter = 0; parameter < table_.size() && !slots.empty(); ++parameter) {
    for (const Tile& weight : weights.tiles[parameter]) {
      const Index stacked = table_[parameter].expert >= 0 ? weights.model.experts.count : 1;
      const Index expected = stacked * weight.tensor.shape[0] * weight.row_length();
      Index found = 0;
      for (const Part& part : parts_of(parameter, weight)) {
        if (std::ranges::all_of(slots, [&](Slot slot) { return part.has(slot); }))
          found += part.elements;
      }
      if (found == expected) continue;
      throw InputError(
          "the files of TP rank {} in {} hold the state of {} values of {}, but its weights have "
          "{}; are both from the same run?",
          tp_rank_of(weight), files_.folder, found, nanotron_name(table_[parameter].name),
          expected);
    }
  }
}

std::vector<Tile> NanotronOptimizer::tiles(Slot slot, Index parameter,
                                           const std::vector<Tile>& weights) const {
  const auto place = static_cast<std::size_t>(slot);
  std::vector<Tile> tiles;
  for (const Tile& weight : weights) {
    Range flat;
    for (const Part& part : parts_of(parameter, weight)) {
      flat = {flat.end, flat.end + part.elements};
      if (!part.has(slot)) continue;
      const StoredTensor stored{files_.path(part.file), part.dtypes[place].data(),
                                weight.tensor.shape, part.offsets[place]};
      if (const Index expert = table_[parameter].expert; expert >= 0) {
        const Index earlier = expert * weight.tensor.shape[0] * weight.row_length();
        add_expert_tiles(weight, stored, flat.shifted(-earlier), tiles);
      } else {
        add_flat_tiles(weight, stored, flat, tiles);
      }
    }
  }
  return tiles;
}

void NanotronOptimizer::check_crcs(const Communicator& world) const {
  check_storages(storages_, [&](Index file) { return files_.path(file); }, world);
}

}  // namespace anygrid::interop
