#include "job_config.hpp"

#include "anygrid/interop/foreign_model.hpp"
#include "config/nanotron_origin.hpp"
#include "data/files/share.hpp"
#include "interop/location.hpp"
#include "train/start/sources.hpp"

namespace anygrid {
namespace {

/// From the first of a job's sources that holds weights. The run's own folder stands in for a
/// --resume that is gone.
std::string find_job_origin(const Config& config, const std::string& resume) {
  for (const std::string& path :
       {resume, config.checkpoints.path, config.checkpoints.resume_path, config.init.path}) {
    if (path.empty()) continue;
    if (const std::optional<std::string> comment = interop::find_origin(path)) return *comment;
  }
  return "";
}

}  // namespace

ParsedConfig load_job_config(const JobArguments& arguments, const Communicator& world,
                             Findings& findings) {
  const std::string text =
      from_first_rank(world, [&] { return read_config_file(arguments.config).text; });
  // The config says where the weights are, and they in turn bear on what its keys mean.
  const std::string origin = from_first_rank(world, [&] {
    Findings repeated_below;
    const Config paths =
        parse_config({arguments.config, text}, arguments.overrides, {}, repeated_below).config;
    return find_job_origin(paths, arguments.resume);
  });
  const auto lookup = [&](const std::string& path) {
    const auto read = [&] { return to_yaml(read_model_config(path)); };
    return parse_saved_config(from_first_rank(world, read)).model;
  };
  ParsedConfig parsed =
      config::parse_config_from(config::NanotronOrigin::from_comment(origin),
                                {arguments.config, text}, arguments.overrides, lookup, findings);
  Config& config = parsed.config;
  if (config.parallelism.exact && !config.parallelism.exact_max_cp) {
    // This comes before the flags, which never change a bit, and before the grid, which it limits.
    config.parallelism.exact_max_cp = std::stoi(from_first_rank(
        world, [&] { return std::to_string(default_exact_max_cp(config, arguments.resume)); }));
  }
  config.parallelism.cp = arguments.cp.value_or(config.parallelism.cp);
  config.parallelism.ep = arguments.ep.value_or(config.parallelism.ep);
  config.parallelism.tp = arguments.tp.value_or(config.parallelism.tp);
  config.parallelism.pp = arguments.pp.value_or(config.parallelism.pp);
  config.optimizer.zero_stage = arguments.zero.value_or(config.optimizer.zero_stage);
  if (const std::optional<Range> steps = arguments.profiled_steps) {
    config.profiler.enabled = true;
    config.profiler.first_step = steps->begin;
    config.profiler.last_step = steps->end - 1;
  }
  return parsed;
}

}  // namespace anygrid
