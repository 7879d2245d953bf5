#include "takeover.hpp"

#include "anygrid/checkpoint/model_writer.hpp"
#include "anygrid/config/load.hpp"
#include "data/files/paths.hpp"
#include "location.hpp"
#include "nanotron_run.hpp"
#include "nanotron_state.hpp"

namespace anygrid::interop {
namespace {

bool has_optimizer_files(const std::string& folder) {
  const auto is_state = [](const std::string& path) { return path.ends_with(".pt"); };
  return is_folder(folder + "/optimizer") &&
         std::ranges::any_of(list_folder(folder + "/optimizer"), is_state);
}

/// In nanotron, a pattern for a layer's norms spares its matrices too.
void compare_decay(const std::set<std::string>& undecayed, const Config& saved,
                   const std::string& folder, Findings& findings) {
  if (saved.optimizer.weight_decay == 0) return;
  const ParameterTable table(saved.model);
  for (const Parameter& parameter : table.parameters()) {
    const std::string name = nanotron_name(parameter.name);
    if (!undecayed.contains(name) || !saved.optimizer.decays(parameter.name)) continue;
    findings.warnings.push_back(fmt::format(
        "{}: nanotron gave no weight decay to {} and its like, although no pattern of its "
        "weight_decay_exclude_named_params matches them; anygrid spares only what a pattern "
        "matches, so add one to go on as before",
        folder, name));
    return;
  }
}

}  // namespace

std::optional<std::string> find_nanotron_step(const std::string& path) {
  const std::optional<ForeignFolder> folder = find_foreign_folder(path);
  return folder && folder->is_nanotron ? std::optional(folder->path) : std::nullopt;
}

CheckpointHeader check_nanotron_step(const std::string& folder, Index vocabulary, bool is_run,
                                     Contents contents, Findings& findings) {
  tile_nanotron(folder, findings, vocabulary);
  if (!is_run) {
    findings.notes.push_back(
        fmt::format("{} is a nanotron checkpoint: only its weights are taken; the optimizer state, "
                    "the step and the data position are not carried over",
                    folder));
    return describe_nanotron_weights(folder);
  }
  CheckpointHeader header = read_nanotron_run(folder, findings);
  if (contents == Contents::weights) return header;
  const OptimizerFiles::Settings settings =
      reading_optimizer([&] { return OptimizerFiles::find(folder).read_settings(); });
  header.progress.adam_step = settings.adam_step;
  if (settings.adam_step == 0 && header.progress.step > 0) {
    findings.warnings.push_back(
        folder + " holds no moments, as after training with SGD, so AdamW's start from zero");
  }
  compare_decay(settings.undecayed, parse_saved_config(header.config), folder, findings);
  return header;
}

void check_nanotron_optimizer(const std::string& folder, Index vocabulary) {
  Findings reported_before;
  const TiledModel weights = tile_nanotron(folder, reported_before, vocabulary);
  const ParameterTable table(weights.model);
  reading_optimizer(
      [&] { NanotronOptimizer(OptimizerFiles::find(folder), table).expect_complete(weights); });
}

CheckpointHeader import_nanotron_step(const std::string& folder, const std::string& file,
                                      bool weights_only, const Communicator& alone,
                                      Console& console) {
  expect_new_file(file);
  const bool is_run = !weights_only && has_optimizer_files(folder);
  const Contents contents = is_run ? Contents::weights_and_moments : Contents::weights;
  Findings findings;
  CheckpointHeader header = check_nanotron_step(folder, 0, is_run, contents, findings);
  header.sources = {absolute_path(folder)};
  console.report(findings);
  const ModelConfig model = parse_saved_config(header.config).model;
  const ParameterTable table(model);
  NanotronState source(folder, tile_nanotron(folder, findings), contents, alone);
  create_folders(parent_folder(file));
  ModelWriter writer(file, table, header);
  Index done = 0;
  for (Index index = 0; index < table.size(); done += table[index++].size()) {
    const Parameter& parameter = table[index];
    console.show_progress(static_cast<double>(done) / static_cast<double>(table.element_count()),
                          parameter.name);
    for (const Slot slot : slots_of(contents)) {
      source.stream(slot, index, whole_box(parameter),
                    [&](Index first, std::span<const float> values) {
                      writer.write(slot, index, first, values);
                    });
    }
  }
  console.clear_progress();
  writer.finish();
  return header;
}

}  // namespace anygrid::interop
