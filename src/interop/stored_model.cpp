#include "anygrid/interop/stored_model.hpp"

#include <set>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/interop/foreign_model.hpp"
#include "checkpoint/upload.hpp"
#include "location.hpp"
#include "model_json.hpp"
#include "nanotron_config.hpp"
#include "tiles.hpp"
#include "torch/torch_file.hpp"

namespace anygrid {
namespace {

using interop::ForeignFolder;

class OwnModel : public StoredModel {
 public:
  explicit OwnModel(const std::string& file)
      : reader_(file), model_(parse_saved_config(reader_.header().config).model), table_(model_) {
    reader_.expect_parameters(table_);
  }

  const std::string& path() const override { return reader_.path(); }
  const ModelConfig& model() const override { return model_; }
  const ParameterTable& table() const override { return table_; }

  Index trained_length() const override {
    return parse_saved_config(reader_.header().config).tokens.sequence_length;
  }

  NamedFiles tokenizer() const override {
    const NamedFiles& inside = reader_.header().files;
    if (model_.tokenizer == "bytes") return {};
    return inside.empty() ? tokenizer_files(model_.tokenizer) : inside;
  }

  void stream(Index parameter, const Consumer& consume) const override {
    reader_.stream(*reader_.find(Slot::weights, table_[parameter].name), consume);
  }

 private:
  CheckpointReader reader_;
  ModelConfig model_;
  ParameterTable table_;
};

class ForeignModel : public StoredModel {
 public:
  ForeignModel(const ForeignFolder& folder, Findings& findings, std::optional<bool> is_tied = {})
      : path_(folder.path),
        source_(folder.is_nanotron ? interop::tile_nanotron(path_, findings)
                                   : interop::tile_hugging_face(path_, findings, is_tied)),
        table_(source_.model) {
    source_.model.tokenizer = find_tokenizer(folder);
  }

  const std::string& path() const override { return path_; }
  const ModelConfig& model() const override { return source_.model; }
  const ParameterTable& table() const override { return table_; }
  NamedFiles tokenizer() const override { return tokenizer_files(model().tokenizer); }

  void stream(Index parameter, const Consumer& consume) const override {
    for (const auto& [tensor, box, first] : source_.tiles[parameter]) {
      if (tensor.crc != 0 && checked_.emplace(tensor.file, tensor.storage.begin).second)
        interop::check_crc({tensor.file, tensor.storage, tensor.crc});
    }
    stream_box(parameter, interop::whole_box(table_[parameter]), consume);
  }

  /// The consumer's `first` counts the box's elements.
  void stream_box(Index parameter, Box box, const Consumer& consume) const {
    interop::TileReader(source_).stream(source_.tiles[parameter], table_[parameter], box, consume);
  }

  void expect(const ModelConfig& wanted) const { interop::expect_model(model(), wanted, path_); }

 private:
  std::string path_;
  interop::TiledModel source_;
  ParameterTable table_;
  mutable std::set<std::pair<std::string, Index>> checked_;  ///< Storages, by file and offset.
};

/// All checkpoints of a folder have the same model, so a damaged one need not stop us.
ModelConfig own_model_config(const std::string& path) {
  const std::string newest = interop::find_checkpoint(path);
  for (const ListedCheckpoint& listed : list_checkpoints(path)) {
    try {
      return OwnModel(listed.path).model();
    } catch (const DamageError&) {
      continue;
    }
  }
  return OwnModel(newest).model();
}

ForeignFolder require_foreign_folder(const std::string& path) {
  if (const auto folder = interop::find_foreign_folder(path)) return *folder;
  throw InputError("{} is an anygrid checkpoint", interop::find_checkpoint(path));
}

}  // namespace

void interop::expect_model(const ModelConfig& stored, const ModelConfig& wanted,
                           const std::string& path) {
  for (const ConfigChange& change : compare_mathematics(stored, wanted)) {
    throw InputError("{} is {}, but the model at {} has {}; leave model_config out to use that",
                     change.key, change.new_value, path, change.old_value);
  }
}

std::unique_ptr<StoredModel> StoredModel::open(const std::string& path, Findings& findings) {
  if (const auto folder = interop::find_foreign_folder(path)) {
    return std::make_unique<ForeignModel>(*folder, findings);
  }
  return std::make_unique<OwnModel>(interop::find_checkpoint(path));
}

bool is_foreign_model(const std::string& path) {
  return interop::find_foreign_folder(path).has_value();
}

ModelConfig read_model_config(const std::string& path) {
  const std::optional<ForeignFolder> folder = interop::find_foreign_folder(path);
  if (!folder) return own_model_config(path);
  Findings repeated_later;
  ModelConfig model = folder->is_nanotron
                          ? interop::read_nanotron_config(folder->path, repeated_later).model
                          : interop::read_hugging_face_model(folder->path, repeated_later);
  model.tokenizer = find_tokenizer(*folder);
  return model;
}

Findings check_foreign_weights(const std::string& path, const ModelConfig& model) {
  Findings findings;
  ForeignModel(require_foreign_folder(path), findings).expect(model);
  return findings;
}

void load_foreign_weights(const std::string& path, const Layout& layout, const RankState& state,
                          Backend& backend) {
  Findings reported_before;
  const ForeignModel source(require_foreign_folder(path), reported_before, layout.model().tied);
  source.expect(layout.model());
  for (const UnitState& unit : state) {
    for (const Piece& piece : unit.layout.pieces(unit.shard)) {
      const Tensor target = unit[Slot::weights].part(piece.flat());
      source.stream_box(piece.parameter, piece.box, [&](Index first, std::span<const float> part) {
        upload_floats(backend, target.elements({first, first + std::ssize(part)}), view_of(part));
      });
    }
  }
}

}  // namespace anygrid
