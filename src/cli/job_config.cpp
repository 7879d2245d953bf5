#include "job_config.hpp"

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
  const auto lookup = [&](const std::string& path) { return model_at(path, world); };
  ParsedConfig parsed = parse_config(file, arguments.overrides, lookup, findings);
  Config& config = parsed.config;
  config.parallelism.tp = arguments.tp.value_or(config.parallelism.tp);
  config.parallelism.pp = arguments.pp.value_or(config.parallelism.pp);
  config.optimizer.zero_stage = arguments.zero.value_or(config.optimizer.zero_stage);
  return parsed;
}

}  // namespace anygrid
