#include "foreign_state.hpp"

#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/config/load.hpp"
#include "checkpoint/upload.hpp"
#include "config/adaptation.hpp"
#include "data/files/share.hpp"
#include "location.hpp"
#include "nanotron_state.hpp"
#include "new_tokens.hpp"

namespace anygrid::interop {
namespace {

void fill_pieces(const RankState& state, Contents contents, Backend& backend,
                 const BoxStream& stream) {
  for (const UnitState& unit : state) {
    for (const Piece& piece : unit.layout.pieces(unit.shard)) {
      for (const Slot slot : slots_of(contents)) {
        const Tensor target = unit[slot].part(piece.flat());
        stream(slot, piece.parameter, piece.box, [&](Index first, std::span<const float> part) {
          upload_floats(backend, target.elements({first, first + std::ssize(part)}), view_of(part));
        });
      }
    }
  }
}

/// The leading rows of a checkpoint's datasets, by slot and then parameter.
TiledModel tile_unpadded(const std::string& path, Contents contents, const ModelConfig& model) {
  const CheckpointReader reader(path);
  TiledModel source{without_adaptation(model, parse_saved_config(reader.header().config).model)};
  const ParameterTable table(source.model);
  for (const Slot slot : slots_of(contents)) {
    for (const Parameter& parameter : table.parameters()) {
      const Dataset* dataset = reader.find(slot, parameter.name);
      if (dataset == nullptr || dataset->rows < parameter.rows || dataset->cols != parameter.cols)
        throw DamageError(path, "it lacks values of " + parameter.name);
      const StoredTensor tensor{path, "F32", shape_of(parameter), dataset->offset};
      source.tiles.push_back({{tensor, whole_box(parameter)}});
    }
  }
  return source;
}

TiledModel tile_folder(const ForeignFolder& folder, const ModelConfig& model) {
  Findings reported_before;
  TiledModel source = folder.is_nanotron
                          ? tile_nanotron(folder.path, reported_before, model.vocabulary)
                          : tile_hugging_face(folder.path, reported_before, model.tied);
  if (compare_mathematics(source.model, without_adaptation(model, source.model)).empty())
    return source;
  throw RunError("the model at {} changed while the job was starting; start it again", folder.path);
}

}  // namespace

void load_foreign_state(const std::string& path, Contents contents, const Layout& layout,
                        const Communicator& world, Backend& backend, const RankState& state) {
  enum class Format { anygrid, hugging_face, nanotron };
  Format format = Format::anygrid;
  TiledModel source;
  on_first_rank(world, [&] {
    const std::optional<ForeignFolder> folder = find_foreign_folder(path);
    if (folder) format = folder->is_nanotron ? Format::nanotron : Format::hugging_face;
    source = folder ? tile_folder(*folder, layout.model())
                    : tile_unpadded(path, contents, layout.model());
  });
  world.broadcast(std::span(&format, 1));
  share_tiles(source, world);
  Index vocabulary = source.model.vocabulary;
  world.broadcast(std::span(&vocabulary, 1));
  source.model = layout.model();
  source.model.vocabulary = vocabulary;
  const ParameterTable table(source.model);
  const auto fill_from = [&](const BoxStream& stored) {
    const BoxStream stream = with_new_tokens(stored, table, layout.table(), world);
    world.agree([&] { fill_pieces(state, contents, backend, stream); });
  };

  if (format == Format::nanotron) {
    NanotronState run(path, std::move(source), contents, world);
    return fill_from(std::bind_front(&NanotronState::stream, &run));
  }
  // Checksums cover whole tensors, so they take a pass of their own.
  if (format == Format::anygrid) verify_checkpoint(path, world);
  check_storages(source, world);
  TileReader reader(source);
  fill_from([&](Slot slot, Index parameter, Box box, const auto& consume) {
    const Index place = static_cast<Index>(slot) * table.size() + parameter;
    reader.stream(source.tiles[place], table[parameter], box, consume);
  });
}

}  // namespace anygrid::interop
