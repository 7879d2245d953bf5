#include "location.hpp"

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/data/hub.hpp"
#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "nanotron_config.hpp"
#include "stored_tokenizer.hpp"

namespace anygrid {
namespace interop {
namespace {

bool is_nanotron_step(const std::string& folder) {
  return is_folder(folder + "/model") &&
         (exists(folder + "/model_config.json") || exists(folder + "/checkpoint_metadata.json"));
}

/// The step that latest.txt names in a folder of nanotron checkpoints.
std::optional<std::string> latest_nanotron_step(const std::string& folder) {
  if (!is_file(folder + "/latest.txt")) return std::nullopt;
  std::string step = read_text_file(folder + "/latest.txt", 4096);
  std::erase_if(step, [](char c) { return c < '0' || c > '9'; });
  if (step.empty() || !is_nanotron_step(folder + "/" + step)) return std::nullopt;
  return folder + "/" + step;
}

}  // namespace

std::string local_path(const std::string& name) {
  return exists(name) || !is_hub_name(name) ? name : find_in_hub_cache(name).value_or(name);
}

std::optional<ForeignFolder> find_foreign_folder(const std::string& path) {
  const std::string folder = local_path(path);
  if (!is_folder(folder) || !list_checkpoints(folder).empty()) return std::nullopt;
  if (is_nanotron_step(folder)) return ForeignFolder{folder, true};
  if (exists(folder + "/config.json")) return ForeignFolder{folder, false};
  if (const auto step = latest_nanotron_step(folder)) return ForeignFolder{*step, true};
  return std::nullopt;
}

void refuse_unnamed_step(const std::string& path) {
  if (!is_folder(path) || !list_checkpoints(path).empty()) return;
  for (const std::string& entry : list_folder(path)) {
    if (!parse_number<Index>(base_name(entry)) || !is_nanotron_step(entry)) continue;
    throw InputError(
        "{} holds nanotron's checkpoints, but no latest.txt that names a complete one; name one "
        "step's folder, such as {}",
        path, entry);
  }
}

std::string find_checkpoint(const std::string& path) {
  refuse_unnamed_step(path);
  if (!exists(path) && is_hub_name(path) && !path.ends_with(".h5")) {
    throw InputError("{} does not exist; if it is a model on the hub, download it with `{}`", path,
                     hub_download_command(path));
  }
  if (is_folder(path) && list_checkpoints(path).empty()) {
    if (exists(path + "/adapter_config.json")) {
      throw InputError(
          "{} holds only an adapter; merge it into its base model with PEFT's merge_and_unload, "
          "and save the result",
          path);
    }
    throw InputError(
        "{} holds no model: no step-*.h5 of anygrid, no config.json of Hugging Face, and no "
        "model_config.json or latest.txt of nanotron",
        path);
  }
  if (is_file(path) &&
      (path.ends_with(".safetensors") || path.ends_with(".bin") || path.ends_with(".json"))) {
    throw InputError("{} is one file of a model; name its folder, {}", path, parent_folder(path));
  }
  return resolve_checkpoint(path);
}

std::string find_tokenizer(const ForeignFolder& folder) {
  if (holds_tokenizer(folder.path)) return absolute_path(folder.path);
  const std::string run_config = folder.path + "/config.yaml";
  if (!folder.is_nanotron || !is_file(run_config)) return "";
  Findings irrelevant;
  std::string name;
  irrelevant.attempt([&] {
    name = parse_config(read_config_file(run_config), {}, {}, irrelevant).config.tokenizer;
  });
  return name == "bytes" ? "" : name;
}

void expect_new_file(const std::string& file) {
  if (file.ends_with('/')) {
    throw InputError("{0} names a folder; name the file to write, such as {0}model.h5", file);
  }
  if (exists(file)) {
    throw InputError("{} already exists; remove it, or name a new file such as model.h5", file);
  }
}

void create_folders(const std::string& folder) {
  if (const auto reason = make_folders(folder)) {
    throw InputError("cannot create the folder {}: {}", folder, *reason);
  }
}

std::optional<std::string> find_origin(const std::string& path) {
  std::vector<ListedCheckpoint> files;
  try {
    Findings said_at_the_start;
    if (const std::optional<ForeignFolder> folder = find_foreign_folder(path)) {
      if (!folder->is_nanotron) return "";
      return read_nanotron_config(folder->path, said_at_the_start).origin.comment();
    }
    files = list_checkpoints(path);
    if (files.empty()) files.push_back({.path = resolve_checkpoint(path)});
  } catch (const Error&) {
    return std::nullopt;
  }
  for (const ListedCheckpoint& file : files) {
    try {
      return config::NanotronOrigin::comment_in(CheckpointReader(file.path).header().config);
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace interop

}  // namespace anygrid
