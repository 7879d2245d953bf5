#include "text_files.hpp"

#include "anygrid/data/hub.hpp"
#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "formats.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

constexpr int kMaxFolderDepth = 32;

/// One warning stands for all files of a kind.
std::vector<TextFile> accept(std::vector<ExaminedFile> candidates, Findings& findings) {
  const auto doubtful = std::ranges::find_if(candidates, &ExaminedFile::has_records);
  if (doubtful != candidates.end()) {
    findings.warnings.push_back(
        fmt::format("{} seems to hold records, but is read as one plain text, keys and separators "
                    "included. Only Parquet, and JSON with the ending .jsonl or .json, are read by "
                    "column.",
                    doubtful->file.path));
  }
  std::vector<TextFile> files;
  std::vector<std::string> hollow;
  for (ExaminedFile& candidate : candidates) {
    const TextFile& file = files.emplace_back(std::move(candidate.file));
    const bool names_compressor = !lower_case(file.path).ends_with(text_extension(file.path));
    if (file.facts.bytes == 0 && names_compressor) hollow.push_back(file.path);
  }
  if (!hollow.empty()) {
    findings.warnings.push_back(
        "no compressor writes an empty file, so a download may have failed: " + list_a_few(hollow));
  }
  return files;
}

/// Spark and Dask write these beside a table's files. They are Parquet without the rows.
bool summarizes_parquet(const std::string& path) {
  return is_one_of(base_name(path), {"_metadata", "_common_metadata"});
}

void gather_text_files(const std::string& folder, int depth, const TextRules& rules,
                       std::vector<ExaminedFile>& found) {
  if (depth > kMaxFolderDepth) {
    throw InputError("{} lies deeper than the limit of {} folders. Does a link form a loop?",
                     folder, kMaxFolderDepth);
  }
  for (const std::string& path : list_folder(folder)) {
    const PathKind kind = path_kind(path);
    if (kind == PathKind::folder) {
      gather_text_files(path, depth + 1, rules, found);
    } else if (kind == PathKind::other || summarizes_parquet(path)) {
      found.push_back({{path}, false});
    } else {
      found.push_back(examine_text_file(path, true, rules));
    }
  }
}

bool describes_a_dataset(const TextFile& file) {
  const std::string name = lower_case(std::string(base_name(file.path)));
  return is_one_of(name.substr(0, name.find('.')),
                   {"readme", "license", "dataset_info", "dataset_infos", "dataset_dict"});
}

/// Drops what only accompanies a folder's data.
void leave_out_companions(std::vector<ExaminedFile>& found, const TextColumn& column) {
  const auto has_text = [&](const auto& test) {
    return std::ranges::any_of(found, [&](auto& one) { return one.is_text && test(one.file); });
  };
  const auto leave_out = [&](const auto& test) {
    for (ExaminedFile& one : found) one.is_text = one.is_text && !test(one.file);
  };
  // An array without the column stays only if there is nothing else, so that its error is told.
  const auto is_other_array = [&](const TextFile& file) {
    return file.facts.format == TextFile::Format::json_array &&
           !array_has_column(file.path, column);
  };
  if (has_text([&](auto& file) { return !describes_a_dataset(file) && !is_other_array(file); }))
    leave_out(is_other_array);
  // Scripts, logs and settings lie beside Parquet.
  if (has_text([](auto& file) { return file.facts.format == TextFile::Format::parquet; })) {
    leave_out([](const TextFile& file) {
      return base_name(file.path).starts_with('_') ||
             (!file.has_rows() && text_extension(file.path) != ".txt");
    });
  }
  if (has_text([](auto& file) { return file.has_rows(); })) leave_out(describes_a_dataset);
}

std::vector<ExaminedFile> list_text_folder(const std::string& folder, const TextRules& rules,
                                           Findings& findings) {
  std::vector<ExaminedFile> found;
  gather_text_files(folder, 0, rules, found);
  leave_out_companions(found, rules.column);
  std::vector<std::string> left_out;
  for (const ExaminedFile& one : found) {
    if (!one.is_text) left_out.push_back(one.file.path);
  }
  std::erase_if(found, [](const ExaminedFile& one) { return !one.is_text; });
  if (found.empty()) {
    throw InputError("the folder {} holds no text, JSON or Parquet files{}{}.", folder,
                     left_out.empty() ? "" : ", only ", list_a_few(left_out));
  }
  if (!left_out.empty()) {
    findings.notes.push_back("left out, as not being text to train on: " + list_a_few(left_out));
  }
  return found;
}

void warn_if_read_otherwise_today(const std::string& path, const std::vector<ExaminedFile>& files,
                                  const TextColumn& column, Findings& findings) {
  std::vector<TextFile> today;
  Findings ignored;
  ignored.attempt([&] { today = list_text_files(path, ignored, {column}); });
  const auto is_same = [](const ExaminedFile& then, const TextFile& now) {
    return then.file.path == now.path && then.file.facts.format == now.facts.format;
  };
  if (std::ranges::equal(files, today, is_same)) return;
  findings.warnings.push_back(fmt::format(
      "an earlier anygrid began this data stage, and left out or misread some files of {}, such as "
      "JSON arrays. The stage goes on as it began; add a new one to read them as they are meant.",
      path));
}

}  // namespace

std::vector<TextFile> list_text_files(const std::string& path, Findings& findings,
                                      const TextRules& rules) {
  std::vector<ExaminedFile> files;
  for (const std::string& match : exists(path) ? std::vector{path} : match_pattern(path)) {
    if (is_folder(match)) {
      const std::vector<ExaminedFile> more = list_text_folder(match, rules, findings);
      files.insert(files.end(), more.begin(), more.end());
    } else if (match == path || !summarizes_parquet(match)) {
      files.push_back(examine_text_file(match, false, rules));
    }
  }
  if (files.empty()) {
    throw missing_data(
        path, !is_one_of(text_extension(path), {".txt", ".md", ".json", ".jsonl", ".parquet"}));
  }
  const auto plain = std::ranges::find_if(files, [](auto& one) { return !one.file.has_rows(); });
  if (!rules.column && plain != files.end()) {
    throw InputError(
        "{} is plain text, but sft_dataloader takes rows: Parquet, or JSON with the ending .jsonl "
        "or .json. Convert it, or name only the files of examples.",
        plain->file.path);
  }
  if (rules.as_released) warn_if_read_otherwise_today(path, files, rules.column, findings);
  return accept(std::move(files), findings);
}

std::string list_a_few(std::vector<std::string> items) {
  const Index others = std::ssize(items) - 3;
  if (others > 0) {
    items.resize(3);
    items.push_back(fmt::format("and {} more", others));
  }
  return join(items, ", ");
}

Index total_bytes(const std::vector<TextFile>& files) {
  Index bytes = 0;
  for (const TextFile& file : files) bytes += file.facts.bytes;
  return bytes;
}

InputError missing_data(const std::string& path, bool may_be_hub_name) {
  if (path.starts_with("s3://")) {
    return InputError(
        "the data {} is on S3, and anygrid reads only local files. Copy it with `aws s3 sync {} "
        "FOLDER`, and name that folder instead.",
        path, shell_quote(path));
  }
  constexpr std::string_view kHubScheme = "hf://datasets/";
  std::string name = path;
  if (path.starts_with(kHubScheme)) {
    name.erase(0, kHubScheme.size());
    name = name.substr(0, name.find('/', name.find('/') + 1));
    may_be_hub_name = true;
  }
  if (may_be_hub_name && is_hub_name(name)) {
    if (const auto snapshot = find_in_hub_cache(name, HubKind::dataset)) {
      return InputError(
          "the data {} is a hub name, which may stand for several splits. Name the files to train "
          "on, from its local copy in {}.",
          path, *snapshot);
    }
    return InputError(
        "the data {} does not exist here. If it is on the Hugging Face hub, fetch it with `{} "
        "--local-dir FOLDER`, and name the data files in that folder instead.",
        path, hub_download_command(name, HubKind::dataset));
  }
  const std::string where =
      path.starts_with('/') ? "" : fmt::format(" (relative to {})", absolute_path("."));
  return InputError("the data {} does not exist{}. Correct the path.", path, where);
}

}  // namespace anygrid
