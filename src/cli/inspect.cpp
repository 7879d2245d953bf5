#include <ranges>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/cli/commands.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/train/summary.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "data/files/share.hpp"

namespace anygrid {
namespace {

Index stored_parameters(const CheckpointReader& reader) {
  Index count = 0;
  for (const Dataset& dataset : reader.datasets())
    count += dataset.slot == Slot::weights ? dataset.size() : 0;
  return count;
}

std::vector<std::string> stored_file_names(const CheckpointHeader& header) {
  const auto names = std::views::keys(header.files);
  return {names.begin(), names.end()};
}

OrderedJson checkpoint_json(const CheckpointReader& reader) {
  const CheckpointHeader& header = reader.header();
  OrderedJson datasets = OrderedJson::array();
  for (const Dataset& dataset : reader.datasets()) {
    std::vector shape{dataset.rows};
    if (!dataset.is_vector) shape.push_back(dataset.cols);
    datasets.push_back({{"name", dataset.path()},
                        {"shape", shape},
                        {"checksum", format_digest(dataset.checksum)}});
  }
  return {{"path", reader.path()},
          {"format_version", kFormatVersion},
          {"step", header.progress.step},
          {"consumed_samples", header.progress.consumed_samples},
          {"adam_step", header.progress.adam_step},
          {"digest", format_digest(header.digest)},
          {"grid",
           {{"tp", header.grid.tp},
            {"dp", header.grid.dp / header.factors.cp},
            {"pp", header.grid.pp},
            {"cp", header.factors.cp},
            {"ep", header.factors.ep}}},
          {"slices", header.slices},
          {"parameters", stored_parameters(reader)},
          {"has_optimizer", header.has_optimizer},
          {"bytes", reader.file_bytes()},
          {"program_version", header.program_version},
          {"build_id", header.build_id},
          {"fingerprint", header.fingerprint},
          {"arithmetic_version", header.arithmetic_version},
          {"exact_accumulation", header.exact_accumulation},
          {"exact_max_cp", header.exact_max_cp},
          {"sources", header.sources},
          {"files", stored_file_names(header)},
          {"data_position", header.data_position},
          {"config", header.config},
          {"datasets", datasets}};
}

void print_checkpoint(const CheckpointReader& reader, Console& console) {
  const CheckpointHeader& header = reader.header();
  const auto add = [&](const char* name, const std::string& value) {
    say_item(console, name, value);
  };
  add("file", fmt::format("{} ({}, format {})", reader.path(), format_bytes(reader.file_bytes()),
                          kFormatVersion));
  add("step", fmt::format("{} ({})", header.progress.step,
                          plural(header.progress.consumed_samples, "sample")));
  add("digest", format_digest(header.digest));
  add("parameters", fmt::format("{}, {} optimizer state", format_count(stored_parameters(reader)),
                                header.has_optimizer ? "with" : "without"));
  add("grid", fmt::format("{}, {}", to_string(header.grid, header.factors),
                          plural(header.slices, "slice")));
  add("written by", fmt::format("anygrid {}, build {}, arithmetic {}", header.program_version,
                                header.build_id, header.arithmetic_version));
  add("computed on", header.fingerprint);
  if (header.exact_max_cp > 1)
    add("sequences", fmt::format("cut into {} pairs of parts (exact_max_cp)", header.exact_max_cp));
  if (header.exact_accumulation > 1)
    add("groups",
        fmt::format("of {} micro-batches (exact_accumulation)", header.exact_accumulation));
  add("sources", join(header.sources, ", "));
  add("files", join(stored_file_names(header), ", "));
  say_lines(console, "\nconfig:\n" + header.config + "\ndatasets (checksum, shape, name):");
  for (const Dataset& dataset : reader.datasets()) {
    console.say(fmt::format("{}  {:<16}  {}", format_digest(dataset.checksum), dataset.shape(),
                            dataset.path()));
  }
}

}  // namespace

ExitStatus run_inspect(const InspectArguments& arguments, Session& session) {
  on_first_rank(session.world, [&] {
    const CheckpointReader reader(resolve_checkpoint(arguments.checkpoint));
    if (!arguments.json) return print_checkpoint(reader, session.console);
    say_lines(session.console, json_text(checkpoint_json(reader), 2));
  });
  return ExitStatus::done;
}

}  // namespace anygrid
