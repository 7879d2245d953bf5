// The weights in a nanotron checkpoint. Each TP rank's file says which slices of the whole, fused
// tensor it holds; putting the files end to end would mix q, k and v.
#include <charconv>
#include <set>

#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "nanotron_config.hpp"
#include "tiles.hpp"

namespace anygrid::interop {
namespace {

/// Reads Python's "48", " 48)", "(48" or "np.int64(48)". Nothing for "None" or no digits at all.
std::optional<Index> python_integer(std::string_view text) {
  if (text.find('(') != std::string_view::npos) text.remove_prefix(text.rfind('(') + 1);
  const std::size_t first = text.find_first_not_of(" )");
  if (first == std::string_view::npos || text.substr(first).starts_with("None")) return {};
  Index value = 0;
  const auto result = std::from_chars(text.data() + first, text.data() + text.size(), value);
  if (result.ec != std::errc() || value < 0 || value >> 31 != 0) {
    throw InputError("a number cannot be read");
  }
  return value;
}

/// "start,stop,step" for each dimension, separated by "|".
Box parse_slices(std::string_view text, const std::vector<Index>& shape) {
  const std::vector<std::string_view> dimensions = split(text, '|');
  if (dimensions.size() > shape.size()) throw InputError("a slice has too many dimensions");
  std::vector<Range> ranges = {{0, shape[0]}, {0, shape.size() == 2 ? shape[1] : 1}};
  for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
    const std::vector<std::string_view> parts = split(dimensions[axis], ',');
    if (parts.size() != 3 || python_integer(parts[2]).value_or(1) != 1) {
      throw InputError("a slice is not start,stop,None");
    }
    ranges[axis] = intersect(ranges[axis], {python_integer(parts[0]).value_or(0),
                                            python_integer(parts[1]).value_or(shape[axis])});
  }
  return {ranges[0], ranges[1]};
}

/// One of nanotron's tensors, put together from its files.
struct FusedTensor {
  std::string location;
  std::vector<Index> shape;
  std::vector<Tile> tiles;

  void add_tile(const StoredTensor& tensor, Box local, Box global) {
    if (local.rows.size() != global.rows.size() || local.cols.size() != global.cols.size()) {
      throw InputError("a local slice differs in size from its global one");
    }
    if (tiles.size() > 10'000) throw InputError("a tensor is cut into more than 10,000 slices");
    for (const Tile& other : tiles) {
      if (!intersect(other.box.rows, global.rows).empty() &&
          !intersect(other.box.cols, global.cols).empty()) {
        throw InputError("its slices overlap those of {}", other.tensor.file);
      }
    }
    Tile& tile = tiles.emplace_back(Tile{tensor, global});
    tile.first = local.rows.begin * tile.row_length() + local.cols.begin;
  }

  void add_file(const Safetensors& file) {
    const auto data = file.tensors.find("data");
    if (data == file.tensors.end()) throw InputError("it has no tensor named data");
    const StoredTensor& tensor = data->second;
    std::vector<Index> whole = tensor.shape;
    std::string pairs = "None,None,None#None,None,None";
    if (file.metadata.contains("unsharded_shape")) {
      whole.clear();
      for (const std::string_view item : split(file.metadata.at("unsharded_shape"), ',')) {
        if (const std::optional<Index> extent = python_integer(item)) whole.push_back(*extent);
      }
      const auto found = file.metadata.find("local_global_slices_pairs");
      if (found != file.metadata.end()) pairs = found->second;
    }
    if (whole.empty() || whole.size() > 2 || whole.size() != tensor.shape.size() ||
        (!tiles.empty() && whole != shape)) {
      throw InputError("its unsharded_shape, {}, fits neither it nor the other shards", whole);
    }
    shape = whole;
    for (const std::string_view pair : split(pairs, ';')) {
      const std::vector<std::string_view> sides = split(pair, '#');
      if (sides.size() != 2) throw InputError("a pair of slices is not local#global");
      add_tile(tensor, parse_slices(sides[0], tensor.shape), parse_slices(sides[1], shape));
    }
  }
};

/// The weight files below model/, from which each tensor takes its own.
class WeightFiles {
 public:
  explicit WeightFiles(const std::string& folder) : folder_(folder + "/model/") {
    add_files(folder + "/model", 0);
  }

  /// Lists only the folder of one tensor.
  WeightFiles(const std::string& folder, const std::string& name) : folder_(folder + "/model/") {
    const std::string own = parent_folder(folder_ + stem_of(name));
    if (is_folder(own)) add_files(own, 0);
  }

  bool empty() const { return unread_.empty(); }

  FusedTensor take(const std::string& name) {
    const std::string stem = stem_of(name);
    FusedTensor fused{folder_ + stem + "*.safetensors"};
    for (auto path = unread_.lower_bound(stem); path != unread_.end() && path->starts_with(stem);
         path = unread_.erase(path)) {
      const Safetensors file = read_safetensors(folder_ + *path);
      try {
        fused.add_file(file);
      } catch (const InputError& error) {
        throw InputError("{} is not a sound nanotron shard: {}", folder_ + *path, error.what());
      }
      check_element_type(name, fused.tiles.back().tensor);
    }
    if (fused.tiles.empty()) {
      throw missing_from_step(fused.location);
    }
    return fused;
  }

  /// All of a layer's experts, which TP never divides.
  StoredTensor take_whole(const std::string& name, const std::vector<Index>& shape) {
    const std::string path = folder_ + stem_of(name) + ".safetensors";
    unread_.erase(path.substr(folder_.size()));
    const Safetensors file = read_safetensors(path);
    const auto data = file.tensors.find("data");
    if (data == file.tensors.end() || data->second.shape != shape) {
      throw InputError(
          "{} does not hold a tensor of the shape {}, which model_config.json calls for", path,
          shape);
    }
    check_element_type(name, data->second);
    return data->second;
  }

  void expect_no_more(bool tied) const {
    for (const std::string& path : unread_) {
      if (tied && path.starts_with("model/lm_head/")) continue;
      throw InputError("{} has no place in the model that model_config.json describes",
                       folder_ + path);
    }
  }

 private:
  /// "a.b.weight" is in a/b/model_weight*.safetensors.
  static std::string stem_of(std::string name) {
    std::ranges::replace(name, '.', '/');
    return name.insert(name.rfind('/') + 1, "model_");
  }

  void add_files(const std::string& folder, int depth) {
    constexpr int kDeepest = 7;  // model/decoder/0/pp_block/mlp/shared_expert/down_proj
    for (const std::string& path : list_folder(folder)) {
      if (path.ends_with(".safetensors")) {
        unread_.insert(path.substr(folder_.size()));
      } else if (depth < kDeepest && is_folder(path)) {
        add_files(path, depth + 1);
      }
    }
  }

  std::string folder_;
  std::set<std::string> unread_;
};

/// The tiles of the parameter that starts at `first_row` of a fused tensor.
std::vector<Tile> cut_out(const FusedTensor& fused, const Parameter& parameter, Index first_row) {
  std::vector<Tile> tiles;
  Index covered = 0;
  for (Tile tile : fused.tiles) {
    const Range rows = intersect(tile.box.rows, Range{0, parameter.rows}.shifted(first_row));
    if (rows.empty()) continue;
    tile.first += (rows.begin - tile.box.rows.begin) * tile.row_length();
    tile.box.rows = rows.shifted(-first_row);
    covered += tile.box.size();
    tiles.push_back(tile);
  }
  if (covered != parameter.size()) {
    throw InputError("{} hold only {} of the {} values of {}; a TP rank's file is missing",
                     fused.location, covered, parameter.size(), parameter.name);
  }
  return tiles;
}

void check_shape(const FusedTensor& fused, const Parameter& first, Index rows, Findings& findings) {
  std::vector<Index> expected = shape_of(first);
  expected[0] = rows;
  if ((first.role == Role::embedding || first.role == Role::head) && fused.shape[0] > rows) {
    expected[0] = fused.shape[0];
    findings.notes.push_back(fmt::format("{}: the {} rows that pad the vocabulary are left out",
                                         first.name, fused.shape[0] - rows));
  }
  if (fused.shape != expected) {
    throw InputError("{} have the shape {}, but model_config.json calls for {}", fused.location,
                     fused.shape, expected);
  }
}

/// nanotron stacks a layer's experts, each transposed: [experts, hidden, 2 width] with the gate
/// first, and [experts, width, hidden].
void tile_experts(WeightFiles& files, std::span<const Parameter> unit, TiledModel& source) {
  const Index count = source.model.experts.count;
  const Index width = source.model.experts.width;
  const Index hidden = source.model.hidden;
  const StoredTensor gate_up =
      files.take_whole(nanotron_name(unit.front().name), {count, hidden, 2 * width});
  const StoredTensor down =
      files.take_whole(nanotron_name(unit.back().name), {count, width, hidden});
  for (const Parameter& parameter : unit) {
    const StoredTensor& stack = parameter.role == Role::down ? down : gate_up;
    source.tiles.push_back({{transposed(matrix_in(stack, parameter.expert)), whole_box(parameter),
                             parameter.role == Role::up ? parameter.size() : 0}});
  }
}

std::optional<FusedTensor> read_alone(const std::string& folder, const std::string& parameter) {
  const std::string name = nanotron_name(parameter);
  WeightFiles files(folder, name);
  return files.empty() ? std::nullopt : std::optional(files.take(name));
}

/// Enough to tell two matrices apart that were ever drawn or trained separately.
std::vector<float> leading_values(const FusedTensor& fused) {
  const Tile& tile = fused.tiles.front();
  std::vector<float> values(std::min(tile.tensor.shape[0] * tile.row_length(), Index{1} << 20));
  read_elements(RawFile(tile.tensor.file, RawFile::Mode::read), tile.tensor, 0, values);
  return values;
}

}  // namespace

StoredVocabulary inspect_vocabulary(const std::string& folder) {
  const std::optional<FusedTensor> embedding = read_alone(folder, "model.embed_tokens.weight");
  if (!embedding) return {};
  const std::optional<FusedTensor> head = read_alone(folder, "lm_head.weight");
  return {embedding->shape[0], std::ssize(embedding->tiles),
          head && leading_values(*head) != leading_values(*embedding)};
}

TiledModel tile_nanotron(const std::string& folder, Findings& findings, Index vocabulary) {
  const NanotronConfig config = read_nanotron_config(folder, findings);
  TiledModel source{.model = config.model, .interleaved = config.interleaved};
  if (vocabulary > 0 && config.origin.vocabularies.contains(vocabulary)) {
    source.model.vocabulary = vocabulary;
  }
  const ParameterTable table(source.model);
  WeightFiles files(folder);
  // What nanotron fuses are neighbours in our table, in the same order.
  for (Index begin = 0, end = 0; begin < table.size(); begin = end) {
    if (table[begin].expert >= 0) {
      end = table.of_unit(table.unit_of(begin)).end;
      tile_experts(files, std::span(table.parameters()).subspan(begin, end - begin), source);
      continue;
    }
    const std::string name = nanotron_name(table[begin].name);
    Index rows = 0;
    while (end < table.size() && nanotron_name(table[end].name) == name) rows += table[end++].rows;
    const FusedTensor fused = files.take(name);
    check_shape(fused, table[begin], rows, findings);
    for (Index index = begin, row = 0; index < end; row += table[index++].rows) {
      source.tiles.push_back(cut_out(fused, table[index], row));
    }
  }
  files.expect_no_more(source.model.tied);
  return source;
}

}  // namespace anygrid::interop
