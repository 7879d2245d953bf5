// Writes a model as a Hugging Face folder.
#include <unistd.h>

#include "anygrid/core/bfloat16.hpp"
#include "anygrid/interop/convert.hpp"
#include "copier.hpp"
#include "core/json.hpp"
#include "data/files/new_file.hpp"
#include "data/files/paths.hpp"
#include "experts_json.hpp"
#include "location.hpp"
#include "model_json.hpp"
#include "special_tokens.hpp"
#include "tiles.hpp"
#include "tokenizer_export.hpp"

namespace anygrid {
namespace {

using Shard = std::vector<std::pair<std::string, interop::StoredTensor>>;

/// Returns whether the folder had to be created.
bool claim_folder(const std::string& folder) {
  const PathKind kind = path_kind(folder);
  if (kind != PathKind::missing && kind != PathKind::folder) {
    throw InputError("{} exists and is not a folder; name a new or empty folder", folder);
  }
  interop::create_folders(folder);
  if (const std::vector<std::string> held = list_folder(folder); !held.empty()) {
    throw InputError("{} already holds {}; name a new or empty folder", folder, base_name(held[0]));
  }
  StagingFolder::remove_abandoned(folder);
  return kind == PathKind::missing;
}

void write_file(const StagingFolder& folder, const std::string& name, std::string_view contents) {
  write_new_file(folder.path() + "/" + name, contents);
}

std::string exported_name(const Parameter& parameter, const ModelConfig& held) {
  return held.family == "mixtral" ? interop::to_mixtral_name(parameter.name) : parameter.name;
}

std::vector<Shard> plan_shards(const ParameterTable& table, const ModelConfig& held,
                               const ExportOptions& options) {
  std::vector<Shard> shards(1);
  Index used = 0;
  for (const Parameter& parameter : table.parameters()) {
    const Index bytes = parameter.size() * size_of(options.dtype);
    if (used > 0 && used + bytes > options.shard_bytes) {
      shards.emplace_back();
      used = 0;
    }
    used += bytes;
    shards.back().push_back({exported_name(parameter, held),
                             {.dtype = options.dtype == DType::bf16 ? "BF16" : "F32",
                              .shape = interop::shape_of(parameter)}});
  }
  return shards;
}

void write_elements(const RawFile& file, Index offset, std::span<const float> values, DType dtype) {
  if (dtype == DType::f32) {
    file.write(offset, values.data(), std::ssize(values) * size_of(dtype));
    return;
  }
  std::vector<std::uint16_t> narrow(values.size());
  std::transform(values.begin(), values.end(), narrow.begin(), to_bfloat16);
  file.write(offset, narrow.data(), std::ssize(narrow) * size_of(dtype));
}

void write_weights(const StoredModel& source, const ModelConfig& held, const StagingFolder& folder,
                   const ExportOptions& options, Console& console) {
  std::map<std::string, Index> in_source;
  for (Index i = 0; i < source.table().size(); ++i)
    in_source[exported_name(source.table()[i], held)] = i;
  const ParameterTable table(held);
  const Index width = size_of(options.dtype);
  std::vector<Shard> shards = plan_shards(table, held, options);
  interop::Copier copier(source, console);
  Json index;
  index["metadata"]["total_size"] = table.element_count() * width;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    const RawFile file(folder.path() + "/" + name, RawFile::Mode::create);
    const std::string header = interop::safetensors_header(shards[i]);
    file.write(0, header.data(), std::ssize(header));
    for (const auto& [parameter, tensor] : shards[i]) {
      index["weight_map"][parameter] = name;
      const auto write = [&, offset = tensor.offset](Index first, std::span<const float> values) {
        write_elements(file, offset + first * width, values, options.dtype);
      };
      if (in_source.contains(parameter)) {
        copier.copy(in_source[parameter], write);
      } else {
        // Only the class has it.
        write(0, std::vector<float>(tensor.shape[0] *
                                    (tensor.shape.size() > 1 ? tensor.shape[1] : 1)));
      }
    }
    file.sync();
  }
  if (shards.size() > 1) write_file(folder, "model.safetensors.index.json", index.dump(2) + "\n");
}

/// A checkpoint's list of files is data, and must not choose where we write.
bool is_companion_file(const std::string& name) {
  return !name.starts_with('.') && !name.starts_with("model") && name != "config.json" &&
         name.find('/') == std::string::npos;
}

void write_companions(const StagingFolder& folder, const NamedFiles& files) {
  for (const auto& [name, contents] : files) {
    if (!is_companion_file(name)) continue;
    const std::string place = interop::place_in_folder(name);
    if (place != name) interop::create_folders(parent_folder(folder.path() + "/" + place));
    write_file(folder, place, contents);
  }
}

void explain_family(const ModelConfig& model, const ModelConfig& held, Console& console) {
  if (held.family == model.family) return;
  const bool would_hold = interop::exportable(model, true).family == model.family;
  console.say(fmt::format(
      "The model is written as {}, since transformers' {} {}.", held.family, model.family,
      would_hold ? "would impose Qwen's rules on its tokenizer" : "cannot hold it"));
}

}  // namespace

void export_model(const StoredModel& source, const std::string& folder,
                  const ExportOptions& options, Console& console) {
  Findings findings;
  const interop::StoredTokenizer tokenizer(interop::tokenizer_files_of(source));
  ModelConfig held = interop::exportable(source.model(), interop::suits_qwen2(tokenizer));
  held.max_positions = std::max(held.max_positions, source.trained_length());
  Json config = interop::hugging_face_config(held, options.dtype);
  NamedFiles files =
      interop::export_tokenizer(tokenizer, source.trained_length(), config, findings);
  interop::state_special_tokens(interop::special_tokens(held, tokenizer, findings), config, files);

  const bool is_new = claim_folder(folder);
  try {
    StagingFolder staging(folder);
    write_weights(source, held, staging, options, console);
    write_companions(staging, files);
    write_file(staging, "config.json", config.dump(2) + "\n");
    staging.move_files_to(folder);
  } catch (...) {
    if (is_new) rmdir(folder.c_str());
    throw;
  }

  explain_family(source.model(), held, console);
  if (tokenizer.files.empty()) {
    findings.warnings.push_back(fmt::format(
        "{}; if you need one, copy its files into {}, and check the tokens' ids in config.json and "
        "generation_config.json",
        held.tokenizer.empty() ? "the model names no tokenizer"
                               : "the model's tokenizer, " + held.tokenizer + ", was not found",
        folder));
  }
  console.report(findings);
}

}  // namespace anygrid
