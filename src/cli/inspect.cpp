#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/cli/commands.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid {
namespace {

Index stored_parameters(const CheckpointReader& reader) {
  Index count = 0;
  for (const Dataset& dataset : reader.datasets())
    count += dataset.slot == Slot::weights ? dataset.size() : 0;
  return count;
}

std::vector<std::string> stored_file_names(const CheckpointHeader& header) {
  std::vector<std::string> names;
  names.reserve(header.files.size());
  for (const auto& [name, contents] : header.files) names.push_back(name);
  return names;
}

std::string quoted_list(std::vector<std::string> items) {
  for (std::string& item : items) item = json_quote(item);
  return "[" + join(items, ", ") + "]";
}

std::string checkpoint_json(const CheckpointReader& reader) {
  const CheckpointHeader& header = reader.header();
  std::vector<std::string> datasets;
  for (const Dataset& dataset : reader.datasets()) {
    datasets.push_back(fmt::format(R"({{"name": {}, "shape": {}, "checksum": "{}"}})",
                                   json_quote(dataset.path()), dataset.shape(),
                                   format_digest(dataset.checksum)));
  }
  std::vector<std::string> fields;
  const auto add = [&](const char* name, const auto& value) {
    fields.push_back(fmt::format(R"("{}": {})", name, value));
  };
  add("path", json_quote(reader.path()));
  add("format_version", kFormatVersion);
  add("step", header.progress.step);
  add("consumed_samples", header.progress.consumed_samples);
  add("adam_step", header.progress.adam_step);
  add("digest", json_quote(format_digest(header.digest)));
  add("grid", fmt::format(R"({{"tp": {}, "dp": {}, "pp": {}}})", header.grid.tp, header.grid.dp,
                          header.grid.pp));
  add("slices", header.slices);
  add("parameters", stored_parameters(reader));
  add("has_optimizer", header.has_optimizer);
  add("bytes", reader.file_bytes());
  add("program_version", json_quote(header.program_version));
  add("build_id", json_quote(header.build_id));
  add("fingerprint", json_quote(header.fingerprint));
  add("sources", quoted_list(header.sources));
  add("files", quoted_list(stored_file_names(header)));
  add("data_position", json_quote(header.data_position));
  add("config", json_quote(header.config));
  add("datasets", "[\n    " + join(datasets, ",\n    ") + "\n  ]");
  return "{\n  " + join(fields, ",\n  ") + "\n}";
}

/// A file's text must not steer the terminal.
std::string without_controls(std::string text) {
  for (char& c : text) {
    if (c != '\n' && c != '\t' && (static_cast<unsigned char>(c) < ' ' || c == '\x7f')) c = '?';
  }
  return text;
}

std::string checkpoint_text(const CheckpointReader& reader) {
  const CheckpointHeader& header = reader.header();
  std::string text;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:<12}{}\n", name, value);
  };
  add("file", fmt::format("{} ({}, format {})", reader.path(), format_bytes(reader.file_bytes()),
                          kFormatVersion));
  add("step", fmt::format("{} ({})", header.progress.step,
                          plural(header.progress.consumed_samples, "sample")));
  add("digest", format_digest(header.digest));
  add("parameters", fmt::format("{}, {} optimizer state", format_count(stored_parameters(reader)),
                                header.has_optimizer ? "with" : "without"));
  add("grid", fmt::format("{}, {}", to_string(header.grid), plural(header.slices, "slice")));
  add("written by", fmt::format("anygrid {}, build {}", header.program_version, header.build_id));
  add("computed on", header.fingerprint);
  add("sources", join(header.sources, ", "));
  add("files", join(stored_file_names(header), ", "));
  text += "\nconfig:\n" + header.config + "\ndatasets (checksum, shape, name):";
  for (const Dataset& dataset : reader.datasets()) {
    text += fmt::format("\n{}  {:<16}  {}", format_digest(dataset.checksum), dataset.shape(),
                        dataset.path());
  }
  return without_controls(std::move(text));
}

}  // namespace

ExitStatus run_inspect(const InspectArguments& arguments, Session& session) {
  session.world.agree([&] {
    if (session.world.rank() != 0) return;
    const CheckpointReader reader(resolve_checkpoint(arguments.checkpoint));
    session.console.say(arguments.json ? checkpoint_json(reader) : checkpoint_text(reader));
  });
  return ExitStatus::done;
}

}  // namespace anygrid
