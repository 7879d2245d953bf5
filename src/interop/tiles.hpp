#pragma once

#include <functional>
#include <map>
#include <vector>

#include "anygrid/core/findings.hpp"
#include "anygrid/layout/layout.hpp"
#include "safetensors.hpp"

/// Where a foreign model's weights lie. Each format is reduced to this, and then read alike.
namespace anygrid::interop {

/// A box of a parameter that lies in one stored tensor.
struct Tile {
  StoredTensor tensor;
  Box box;
  Index first = 0;  ///< The tensor's element at the box's first row and column.

  Index row_length() const { return tensor.shape.size() == 2 ? tensor.shape[1] : 1; }
};

struct TiledModel {
  ModelConfig model;
  /// They cover each parameter of the model's table once. One without tiles is zero.
  std::vector<std::vector<Tile>> tiles;
  bool interleaved = false;  ///< The rows of q and k are in nanotron's older order.
};

/// `is_tied` spares the comparison of the head with the embedding, where one rank has made it.
TiledModel tile_hugging_face(const std::string& folder, Findings& findings,
                             std::optional<bool> is_tied);

/// Keeps `vocabulary` rows if that is a size which nanotron pads to the stored one.
TiledModel tile_nanotron(const std::string& folder, Findings& findings, Index vocabulary = 0);

/// A parameter's shape, as files state it.
std::vector<Index> shape_of(const Parameter& parameter);

inline Box whole_box(const Parameter& parameter) {
  return {{0, parameter.rows}, {0, parameter.cols}};
}

/// Throws InputError unless the tensor holds floating-point values that we read.
void check_element_type(const std::string& name, const StoredTensor& tensor);

/// Reads boxes of a model's parameters. It keeps some files open, since thousands of ranks that
/// open one for each read would swamp a shared file system.
class TileReader {
 public:
  /// The `first` of a run of whole rows counts the box's elements.
  using Consumer = std::function<void(Index first, std::span<const float> values)>;

  explicit TileReader(const TiledModel& source)
      : paired_rows_(source.interleaved ? source.model.head_dim : 0) {}

  /// Fills `out` row after row; without tiles, with zeros. Throws InputError if a value is not
  /// finite.
  void read(const std::vector<Tile>& tiles, const Parameter& parameter, Box box,
            std::span<float> out);

  /// The same, a few MiB at a time.
  void stream(const std::vector<Tile>& tiles, const Parameter& parameter, Box box,
              const Consumer& consume);

 private:
  void read_stored(const std::vector<Tile>& tiles, const Parameter& parameter, Box stored,
                   std::span<float> out);
  const RawFile& open(const std::string& path);

  Index paired_rows_;  ///< Of a head, if RoPE's rows are interleaved.
  std::map<std::string, RawFile> files_;
};

}  // namespace anygrid::interop
