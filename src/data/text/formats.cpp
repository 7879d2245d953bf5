#include "formats.hpp"

#include <array>

#include "core/strings.hpp"
#include "rows.hpp"
#include "text_stream.hpp"

namespace anygrid {
namespace {

using Format = TextFile::Format;
using namespace std::string_view_literals;

constexpr std::string_view kParquetMagic = "PAR1";
constexpr std::string_view kBlanks = " \t\r\n\xef\xbb\xbf";

/// A way of packing files that the user has to undo.
struct Packing {
  std::string_view name;
  std::string_view command;
  std::string_view extension;
  std::string_view magic;  ///< None is the start of any text.
  std::size_t magic_at = 0;
};

constexpr std::array kPackings = {
    Packing{"a tar archive", "tar -xf {}", ".tar", "ustar\0"sv, 257},
    Packing{"a tar archive", "tar -xf {}", ".tgz", "ustar  \0"sv, 257},
    Packing{"a zip archive", "unzip {}", ".zip", "PK\3\4"},
    Packing{"a 7z archive", "7z x {}", ".7z", "7z\xbc\xaf\x27\x1c"},
    Packing{"a rar archive", "unrar x {}", ".rar", "Rar!\x1a\x07"},
    Packing{"compressed with bzip2", "bzip2 -dc <{} >NEW", ".bz2", "1AY&SY", 4},
    Packing{"compressed with xz", "xz -dc <{} >NEW", ".xz", "\3757zXZ"},
    Packing{"compressed with lzma", "xz -dc <{} >NEW", ".lzma", "]\0\0"sv},
    Packing{"compressed with lzip", "lzip -dc <{} >NEW", ".lz", "LZIP\1"},
    Packing{"compressed with lz4", "lz4 -dc <{} >NEW", ".lz4", "\x04\x22\x4d\x18"},
    Packing{"compressed with lz4", "lz4 -dc <{} >NEW", ".lz4", "\x02\x21\x4c\x18"},
    Packing{"compressed with brotli", "brotli -dc <{} >NEW", ".br"},
    Packing{"compressed with zlib", "pigz -dc <{} >NEW", ".zz"},
    Packing{"compressed with compress", "gzip -dc <{} >NEW", "", "\x1f\x9d"},
    // These two are seen only in what has been decompressed once.
    Packing{"compressed twice", "zstd -dc <{} | zstd -dc >NEW", "", "\x1f\x8b"},
    Packing{"compressed twice", "zstd -dc <{} | zstd -dc >NEW", "", "\x28\xb5\x2f\xfd"}};

/// The first release dropped each ending only once, and knew fewer.
std::string extension_under(const std::string& path, const TextRules& rules) {
  std::string name = lower_case(std::string(base_name(path)));
  const auto drop = [&](std::initializer_list<std::string_view> endings) {
    const std::size_t before = name.size();
    for (const std::string_view ending : endings) {
      if (name.ends_with(ending)) name.resize(name.size() - ending.size());
    }
    return name.size() < before;
  };
  while (drop({".gz", ".gzip", ".zst", ".zstd"}) ||
         (!rules.as_released && drop({".bgz", ".bgzf"}))) {
    if (rules.as_released) break;
  }
  return name.substr(std::min(name.rfind('.'), name.size()));
}

bool names_json(std::string_view extension) {
  return is_one_of(extension, {".jsonl", ".ndjson", ".jsonlines", ".jl", ".json"});
}

/// The bytes outrank the name.
const Packing* find_packing(std::string_view extension, std::string_view start) {
  for (const Packing& packing : kPackings) {
    const std::string_view there = start.substr(std::min(packing.magic_at, start.size()));
    if (!packing.magic.empty() && there.starts_with(packing.magic)) return &packing;
  }
  const auto* named = std::ranges::find(kPackings, extension, &Packing::extension);
  return extension.empty() || named == kPackings.end() ? nullptr : named;
}

void refuse_packed(const std::string& path, std::string_view extension, std::string_view start,
                   bool in_folder) {
  const Packing* packing = find_packing(extension, start);
  if (packing == nullptr) return;
  // Office documents and many other files that are no data are zip archives too.
  const bool may_be_data = names_json(extension) || is_one_of(extension, {"", ".txt", ".zip"});
  if (in_folder && packing->extension == ".zip" && !may_be_data) return;
  throw InputError(
      "{} is {}, and only gzip and zstd are read directly. Unpack it with `{}`, and name the "
      "result instead.",
      path, packing->name, fmt::format(fmt::runtime(packing->command), shell_quote(path)));
}

void refuse_other_formats(const std::string& path, std::string_view extension,
                          std::string_view start) {
  if (extension == ".arrow" || start.starts_with("ARROW1\0\0"sv)) {
    throw InputError(
        "{} is an Arrow table, which anygrid does not read. Convert it to Parquet, as with "
        "`Dataset.to_parquet` of the datasets library.",
        path);
  }
  if (extension == ".ds" || start.starts_with("MMIDIDX")) {
    throw InputError("{} belongs to a folder of tokens, not text. Name it as dataset_folder.",
                     path);
  }
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    throw InputError(
        "{}, line 1: this is UTF-16, not UTF-8. Convert it: iconv -f UTF-16 -t UTF-8 {}", path,
        shell_quote(path));
  }
  if (start.starts_with("version https://git-lfs.")) {
    throw InputError("{} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.",
                     path);
  }
}

void check_parquet(const TextFile& file, std::string_view start) {
  if (file.facts.compressed) {
    throw InputError("{} is a Parquet file that was compressed as a whole. Unpack it.", file.path);
  }
  if (start.starts_with("PARE"))
    throw InputError("{} is an encrypted Parquet file. Write it again without that.", file.path);
  if (!start.starts_with(kParquetMagic)) {
    throw InputError("{} does not begin like a Parquet file. Copy or download it again.",
                     file.path);
  }
  if (file.facts.bytes < 12 || File(file.path).read(file.facts.bytes - 4, 4) != kParquetMagic) {
    throw InputError("{} is cut short: it lacks Parquet's footer. Copy or download it again.",
                     file.path);
  }
  require_parquet_reader(file.path);
}

/// Whether it starts with these marks, and only blanks around them.
bool starts_with_marks(std::string_view start, std::string_view marks) {
  for (const char mark : marks) {
    start.remove_prefix(std::min(start.find_first_not_of(kBlanks), start.size()));
    if (!start.starts_with(mark)) return false;
    start.remove_prefix(1);
  }
  return true;
}

/// Whether the first line could be a whole object.
bool starts_like_json_lines(std::string_view start) {
  const std::size_t first = start.find_first_not_of(kBlanks);
  if (first == std::string_view::npos || start[first] != '{') return false;
  const std::size_t end = start.find('\n', first);
  return end == std::string_view::npos || start[start.find_last_not_of(" \t\r\n", end)] == '}';
}

}  // namespace

std::string text_extension(const std::string& path) {
  return extension_under(path, {});
}

ExaminedFile examine_text_file(const std::string& path, bool in_folder, const TextRules& rules) {
  BlockReader reader(path);
  std::string start;
  reader.append_to(start);
  const std::string extension = extension_under(path, rules);
  const bool is_binary = start.find('\0') != std::string::npos;
  TextFile file{path,
                {.bytes = File(path).size(),
                 .compressed = !reader.can_seek(),
                 .has_bom = start.starts_with(kByteOrderMark)}};
  // A run that the release began has passed that release's refusals.
  if (!rules.as_released) {
    refuse_other_formats(path, extension, start);
    if (extension == ".parquet" || (is_binary && start.starts_with(kParquetMagic))) {
      check_parquet(file, start);
      file.facts.format = Format::parquet;
      return {file};
    }
    refuse_packed(path, extension, start, in_folder);
  }
  if (!names_json(extension)) {
    return {file, extension == ".txt" || (!is_binary && extension != ".pdf"),
            is_one_of(extension, {".csv", ".tsv"}) || starts_like_json_lines(start) ||
                starts_with_marks(start, "[{\"")};
  }
  const bool is_array = starts_with_marks(start, "[") && !rules.as_released;
  file.facts.format = is_array ? Format::json_array : Format::json_lines;
  return {file, extension != ".json" || is_array || starts_like_json_lines(start)};
}

}  // namespace anygrid
