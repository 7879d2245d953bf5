#include "hugging_face_weights.hpp"

#include <array>
#include <set>

#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "experts_json.hpp"
#include "model_json.hpp"
#include "torch/torch_file.hpp"

namespace anygrid::interop {
namespace {

/// In the order in which transformers looks for them.
constexpr std::array kWeightFiles = {"model.safetensors", "model.safetensors.index.json",
                                     "pytorch_model.bin", "pytorch_model.bin.index.json"};

std::string file_beside(const Json& name, const std::string& origin) {
  std::string file = name.is_string() ? name.get<std::string>() : "";
  if (!file.empty() && file.find('/') == std::string::npos) return file;
  throw InputError("{} places weights in {}, which is not the name of a file beside it", origin,
                   excerpt(name));
}

NamedTensors read_weight_file(const std::string& path) {
  if (path.ends_with(".safetensors")) return read_safetensors(path).tensors;
  TorchFile file(path);
  return file.locate_all(file.root());
}

/// transformers takes only the files' names from an index, and loads all that they hold.
NamedTensors read_shards(const std::string& index_path) {
  const Json index = parse_json_object(read_text_file(index_path, kMostJsonBytes), index_path);
  const Json& places = member(index, "weight_map");
  if (!places.is_object()) throw InputError("{} has no weight_map; download it again", index_path);
  std::set<std::string> files;
  for (const Json& name : places) files.insert(file_beside(name, index_path));
  NamedTensors tensors;
  for (const std::string& file : files) {
    for (auto& [name, tensor] : read_weight_file(parent_folder(index_path) + "/" + file))
      tensors[name] = std::move(tensor);
  }
  return tensors;
}

bool has_adapter(const std::string& folder) {
  return exists(folder + "/adapter_model.safetensors") || exists(folder + "/adapter_model.bin");
}

std::string remedy_for_no_weights(const std::string& folder) {
  if (has_adapter(folder)) {
    return "it holds only an adapter, so merge that into its base model with PEFT's "
           "merge_and_unload, and save the result";
  }
  for (const std::string& path : list_folder(folder)) {
    const std::string name(base_name(path));
    if (name.starts_with("consolidated") || name.ends_with(".gguf")) {
      return name + " is in another program's format, so download the model in transformers' own";
    }
    const bool is_ours = name.starts_with("model") || name.starts_with("pytorch_model");
    if (!is_ours || !(name.ends_with(".safetensors") || name.ends_with(".bin"))) continue;
    if (name.find("-of-") != std::string::npos) {
      return name + " is a shard, so download its index too, or give a variant's index that name";
    }
    return fmt::format("to use {}, rename it, or link to it under the usual name", name);
  }
  return "download the model's weights too";
}

std::string choose_weights(const std::string& folder, const Json& config, Findings& findings) {
  if (const Json& named = member(config, "transformers_weights"); !named.is_null()) {
    return file_beside(named, folder + "/config.json: transformers_weights");
  }
  std::vector<std::string> present;
  for (const char* name : kWeightFiles) {
    if (exists(folder + "/" + name)) present.emplace_back(name);
  }
  if (present.empty()) {
    throw InputError(
        "{} has no model.safetensors or pytorch_model.bin, and no .index.json of either; {}",
        folder, remedy_for_no_weights(folder));
  }
  if (present.size() > 1) {
    findings.notes.push_back(fmt::format("{}: as in transformers, {} is read, and not {}", folder,
                                         present[0], present[1]));
  }
  return present[0];
}

/// A base model's names lack "model.", and those of a model inside a wrapper have one too many.
std::string causal_name(const std::string& name) {
  const std::string prefix = "model.";
  if (name.starts_with("model.model.") || name.starts_with("model.lm_head.")) {
    return name.substr(prefix.size());
  }
  const bool is_bare = is_one_of(split(name, '.')[0], {"embed_tokens", "layers", "norm"});
  return is_bare ? prefix + name : name;
}

}  // namespace

NamedTensors read_hugging_face_weights(const std::string& folder, const Json& config,
                                       Findings& findings) {
  const std::string path = folder + "/" + choose_weights(folder, config, findings);
  if (has_adapter(folder)) {
    findings.warnings.push_back(
        folder +
        " also holds an adapter, which is not applied; if the weights lack it, merge it with "
        "PEFT's merge_and_unload, and save the result");
  }
  NamedTensors tensors;
  for (auto& [name, tensor] :
       path.ends_with(".index.json") ? read_shards(path) : read_weight_file(path)) {
    const bool is_mixtral = name.find(".block_sparse_moe.") != std::string::npos;
    const std::string ours = causal_name(is_mixtral ? from_mixtral_name(name) : name);
    if (tensors.emplace(ours, std::move(tensor)).second) continue;
    throw InputError("{} holds {} under two names; save the model again", path, excerpt(ours));
  }
  return tensors;
}

}  // namespace anygrid::interop
