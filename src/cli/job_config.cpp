#include "job_config.hpp"

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/interop/foreign_model.hpp"

namespace anygrid {
namespace {

template <typename Read>
std::string read_on_first_rank(const Communicator& world, const Read& read) {
  std::string text = world.agree([&] { return world.rank() == 0 ? read() : std::string(); });
  world.broadcast(text);
  return text;
}

ModelConfig model_at(const std::string& path, const Communicator& world) {
  return parse_saved_config(
             read_on_first_rank(world, [&] { return to_yaml(read_model_config(path), ""); }))
      .model;
}

}  // namespace

ParsedConfig load_job_config(const JobArguments& arguments, const Communicator& world,
                             Findings& findings) {
  const ConfigText file{arguments.config, read_on_first_rank(world, [&] {
                          return read_config_file(arguments.config).text;
                        })};
  bool source_is_unreadable = false;
  const auto from_source = [&](const std::string& path) {
    source_is_unreadable = true;
    ModelConfig model = model_at(path, world);
    source_is_unreadable = false;
    return model;
  };
  ParsedConfig parsed = parse_config(file, arguments.overrides, from_source, findings);
  if (source_is_unreadable) {
    // A run under way outlives the weights that it began with: its own checkpoints name the model.
    const std::string folder = parsed.config.checkpoints.path;
    const std::string newest =
        read_on_first_rank(world, [&] { return list_checkpoints(folder).empty() ? "" : folder; });
    if (!newest.empty()) {
      findings = {};
      parsed = parse_config(
          file, arguments.overrides, [&](const std::string&) { return model_at(folder, world); },
          findings);
    }
  }
  Config& config = parsed.config;
  config.parallelism.tp = arguments.tp.value_or(config.parallelism.tp);
  config.parallelism.pp = arguments.pp.value_or(config.parallelism.pp);
  config.optimizer.zero_stage = arguments.zero.value_or(config.optimizer.zero_stage);
  return parsed;
}

}  // namespace anygrid
