#include "token_files.hpp"

#include <utility>

#include "array_files.hpp"
#include "core/strings.hpp"
#include "data/files/paths.hpp"
#include "data/text/text_files.hpp"

namespace anygrid {
namespace {

constexpr std::string_view kMegatronMagic{"MMIDIDX\0\0", 9};
constexpr Index kMegatronHeader = TokenFile::kMegatronHeader;
constexpr Index kLlmcHeader = 1024;

/// Checks the start of the index, and returns its last entry. check_index_share() reads the rest.
Index read_datatrove_index(TokenFile& file) {
  const File index(file.index_path());
  file.facts.index_bytes = index.size();
  file.facts.documents = index.size() / 8;
  const std::string start = index.read(0, 16 << 10);
  bool is_sound = index.size() % 8 == 0;
  for (std::size_t at = 8; at + 8 <= start.size(); at += 8) {
    is_sound = is_sound && load<std::uint64_t>(&start[at - 8]) <= load<std::uint64_t>(&start[at]);
  }
  if (!is_sound) {
    throw InputError("{} is not a rising list of 64-bit document ends. {}", file.index_path(),
                     kCopyAgain);
  }
  file.facts.has_blank_index = start.empty() || start.starts_with(std::string(512, '\0'));
  return index.size() == 0 ? 0 : index.number_at<Index>(index.size() - 8);
}

/// `of_folder` is the metadata of the whole folder.
TokenFile examine_datatrove(const std::string& path, const WidthHints& hints,
                            const std::optional<DatatroveMetadata>& of_folder, Findings& findings) {
  TokenFile file{path, {.bytes = File(path).size()}};
  TokenFile::Facts& facts = file.facts;
  const Index indexed = exists(file.index_path()) ? read_datatrove_index(file) : 0;
  const bool has_metadata = exists(path + ".metadata");
  const auto metadata = has_metadata ? DatatroveMetadata::read(path + ".metadata") : of_folder;
  std::optional<int> width;
  if (metadata) {
    width = metadata->width;
    file.tokenizer = metadata->tokenizer;
  }
  if (width && hints.configured && width != hints.configured) {
    throw InputError("token_size_in_bytes is {}, but the metadata of {} says {}. Remove the key.",
                     *hints.configured, path, *width);
  }
  // An index settles the matter. A file that lost exactly half must not pass for one of narrower
  // tokens, so the index alone never gives 2.
  if (!width && indexed > 0) width = hints.configured;
  if (!width && indexed > 0 && indexed == facts.bytes / 4) width = 4;
  facts.width = width ? *width : choose_width(path, hints, findings);
  file.count_whole_tokens();
  const auto check_count = [&](Index count, std::string_view witness) {
    if (count == facts.tokens) return;
    throw InputError("{} holds {} tokens of {} bytes, but its {} file says {}. {}{}", path,
                     facts.tokens, facts.width, witness, count, kCopyAgain,
                     width ? "" : " If its tokens have another size, set token_size_in_bytes.");
  };
  if (has_metadata && metadata->tokens) check_count(*metadata->tokens, ".metadata");
  if (facts.documents > 0) check_count(indexed, ".index");
  facts.has_loss_mask = !hints.keeps_guess && exists(file.loss_mask_path());
  if (facts.has_loss_mask) check_count(File(file.loss_mask_path()).size(), ".loss");
  return file;
}

TokenFile examine_megatron(TokenFile file) {
  TokenFile::Facts& facts = file.facts;
  const std::string name = file.index_path();
  const File index(name);
  if (index.size() < kMegatronHeader || index.read(0, 9) != kMegatronMagic ||
      index.number_at<Index>(9) != 1) {
    throw InputError("{} is not a Megatron index of version 1 (MMIDIDX). {}", name, kCopyAgain);
  }
  constexpr std::string_view kWidthOfType("\0\1\1\2\4\x08\0\0\2", 9);
  const auto type = index.number_at<std::uint8_t>(17);
  facts.width = type < kWidthOfType.size() ? kWidthOfType[type] : 0;
  facts.is_signed = type != 1 && type != 8;
  if (facts.width == 0) {
    throw InputError("{} gives the element type {}, which is not an integer type of token ids.",
                     name, type);
  }
  facts.index_bytes = index.size();
  facts.sequences = index.number_at<Index>(18);
  const auto boundaries = index.number_at<Index>(26);
  const Range plausible{0, index.size()};
  if (!plausible.contains(facts.sequences) || !plausible.contains(boundaries) ||
      kMegatronHeader + 12 * facts.sequences + 8 * boundaries > index.size()) {
    throw InputError("{} lists {} sequences, but has only {} bytes. {}", name, facts.sequences,
                     index.size(), kCopyAgain);
  }
  facts.documents = std::max<Index>(boundaries - 1, 0);
  facts.has_blank_index = facts.documents == 0;
  facts.tokens = facts.bytes / facts.width;
  std::uint64_t indexed_bytes = 0;
  if (const Index last = facts.sequences - 1; last >= 0) {
    const std::uint64_t length = index.number_at<std::uint32_t>(kMegatronHeader + 4 * last);
    indexed_bytes =
        index.number_at<std::uint64_t>(file.megatron_offsets() + 8 * last) + length * facts.width;
  }
  if (std::cmp_not_equal(indexed_bytes, facts.bytes) || facts.bytes % facts.width != 0) {
    throw InputError("{} has {} bytes, but {} describes {}. {}", file.path, facts.bytes, name,
                     indexed_bytes, kCopyAgain);
  }
  return file;
}

/// Nothing if it has no llm.c header.
std::optional<TokenFile> examine_llmc(const std::string& path, const File& contents) {
  const auto magic = contents.number_at<std::int32_t>(0);
  const auto version = contents.number_at<std::int32_t>(4);
  if (magic != 20240520 && magic != 20240801) return {};
  if (version != (magic == 20240520 ? 1 : 7)) {
    throw InputError("{} is an llm.c file of the unknown version {}. {}", path, version,
                     kCopyAgain);
  }
  TokenFile file{path, {.format = TokenFile::Format::llmc, .bytes = contents.size()}};
  TokenFile::Facts& facts = file.facts;
  facts.width = version == 1 ? 2 : 4;
  facts.header = kLlmcHeader;
  facts.tokens = contents.number_at<std::uint32_t>(8);
  file.expect_promised_size();
  return file;
}

/// A .bin or .npy file.
TokenFile examine_by_contents(const std::string& path, const WidthHints& hints,
                              Findings& findings) {
  const File contents(path);
  const TokenFile indexed{path, {.format = TokenFile::Format::megatron, .bytes = contents.size()}};
  if (path.ends_with(".bin") && exists(indexed.index_path())) return examine_megatron(indexed);
  if (contents.read(0, kNumpyMagic.size()) == kNumpyMagic) return examine_numpy(path);
  if (std::optional<TokenFile> file = examine_llmc(path, contents)) return *file;
  return examine_bare(path, hints, findings);
}

std::string without_ending(const std::string& path) {
  return path.substr(0, path.rfind('.'));
}

std::vector<std::string> candidates_for(const std::string& path) {
  const PathKind kind = path_kind(path);
  if (kind == PathKind::folder) return list_folder(path);
  if (kind != PathKind::missing)
    return {path.ends_with(".idx") ? without_ending(path) + ".bin" : path};
  if (exists(path + ".bin")) return {path + ".bin"};
  std::vector<std::string> matches = match_pattern(path);
  if (matches.empty()) throw missing_data(path, false);
  return matches;
}

/// A file that describes tokens which are gone means that part of the data is missing.
void check_for_orphans(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!path.ends_with(".ds.index") && !path.ends_with(".idx")) continue;
    const std::string tokens = without_ending(path) + (path.ends_with(".idx") ? ".bin" : "");
    if (!std::ranges::binary_search(paths, tokens) && !exists(tokens)) {
      throw InputError("{} is missing, though its index {} is there. Copy it too, or remove both.",
                       tokens, base_name(path));
    }
  }
}

/// Bare tokens look just like a Megatron file that has lost its index, or any file at all.
void check_bare_files(const std::string& path, const std::vector<TokenFile>& files,
                      const WidthHints& hints, Findings& findings) {
  const auto is_bare = [](const TokenFile& file) {
    return file.facts.format == TokenFile::Format::bare;
  };
  const auto bare = std::ranges::find_if(files, is_bare);
  if (bare == files.end()) return;
  const std::string& name = bare->path;
  const std::string lack =
      name.ends_with(".npy")
          ? fmt::format("{} has no NumPy header", name)
          : fmt::format("{} has neither an llm.c header nor a Megatron index {}.idx beside it",
                        name, without_ending(name));
  if (!std::ranges::all_of(files, is_bare)) {
    throw InputError(
        "{}, unlike the other token files there. Copy it again, or if it holds bare "
        "tokens, give it a folder of its own.",
        lack);
  }
  const bool has_megatron_name = name.ends_with("_document.bin") || name.ends_with("_sentence.bin");
  if (has_megatron_name && !hints.configured) {
    throw InputError(
        "{}. Copy the index too, or set token_size_in_bytes to read it as bare tokens.", lack);
  }
  const std::string reading = fmt::format(
      "{}, so {} is read as bare tokens of {} bytes, in which a lost end cannot be noticed.", lack,
      path == name ? "it" : path, bare->facts.width);
  if (hints.configured) return findings.notes.push_back(reading);
  findings.warnings.push_back(reading + " Set token_size_in_bytes to confirm that.");
}

void remark_on_loss_masks(const std::string& folder, const std::vector<TokenFile>& files,
                          const WidthHints& hints, Findings& findings) {
  const Index masked = std::ranges::count_if(files, [&](const TokenFile& file) {
    return file.facts.has_loss_mask || (hints.keeps_guess && exists(file.loss_mask_path()));
  });
  if (masked == 0) return;
  if (hints.keeps_guess) {
    findings.warnings.push_back(fmt::format(
        "an earlier release began this stage without the .ds.loss files in {}, so every label "
        "counts until the next stage",
        folder));
  } else if (masked < std::ssize(files)) {
    findings.warnings.push_back(fmt::format(
        "only {} of the {} token files in {} have a .ds.loss file; in the others, every token is a "
        "label. Copy the missing ones, unless that is meant",
        masked, files.size(), folder));
  } else {
    findings.notes.push_back(fmt::format(
        "the .ds.loss files in {} say which tokens are labels; nanotron ignores them", folder));
  }
}

void warn_of_neighbours(const std::string& folder, const std::vector<std::string>& paths,
                        Findings& findings) {
  const auto any_named = [&](std::string_view part, std::string_view ending) {
    return std::ranges::any_of(paths, [&](const std::string& path) {
      return path.ends_with(ending) && base_name(path).find(part) != std::string_view::npos;
    });
  };
  const std::string_view ending = any_named("", ".bin") || any_named("", ".ds") ? ".bin" : ".npy";
  if (ending != ".npy" && any_named("", ".npy")) {
    findings.notes.push_back(
        fmt::format("the .npy files in {} are not used, since it has other token files.", folder));
  }
  if (any_named("train", ending) && any_named("val", ending)) {
    findings.warnings.push_back(
        fmt::format("{0} seems to hold both training and validation files, and all are used. A "
                    "pattern such as {0}/*train* picks some.",
                    folder));
  }
}

}  // namespace

std::string TokenFile::index_path() const {
  return facts.format == Format::megatron ? without_ending(path) + ".idx" : path + ".index";
}

void TokenFile::count_whole_tokens() {
  facts.tokens = facts.bytes / facts.width;
  if (facts.bytes % facts.width == 0) return;
  throw InputError("{} has {} bytes, which is no whole number of {}-byte tokens. {}", path,
                   facts.bytes, facts.width, kCopyAgain);
}

void TokenFile::expect_promised_size() const {
  if (facts.header + facts.tokens * facts.width != facts.bytes) {
    throw InputError("{} has {} bytes, but its header promises {} tokens of {} bytes. {}", path,
                     facts.bytes, facts.tokens, facts.width, kCopyAgain);
  }
}

Index TokenFile::document_end(const char* index, Index document) const {
  if (facts.format == Format::datatrove) return load<Index>(index + 8 * document);
  const char* offsets = index + megatron_offsets();
  const auto sequence = load<Index>(offsets + 8 * (facts.sequences + document + 1));
  if (sequence < 0 || sequence >= facts.sequences) return facts.bytes / facts.width;
  return load<Index>(offsets + 8 * sequence) / facts.width;
}

std::vector<TokenFile> list_token_files(const std::string& path, const WidthHints& hints,
                                        Findings& findings) {
  const std::vector<std::string> paths = candidates_for(path);
  check_for_orphans(paths);
  warn_of_neighbours(path, paths, findings);
  std::optional<DatatroveMetadata> of_folder;
  for (const std::string& name : paths) {
    if (name.ends_with(".ds.metadata") && !of_folder &&
        !std::ranges::binary_search(paths, without_ending(name))) {
      of_folder = DatatroveMetadata::read(name);
    }
  }
  std::vector<TokenFile> files;
  for (const std::string& name : paths) {
    if (name.ends_with(".ds")) files.push_back(examine_datatrove(name, hints, of_folder, findings));
    if (name.ends_with(".bin")) files.push_back(examine_by_contents(name, hints, findings));
  }
  // Beside other token files, Megatron and nanotron keep their caches as .npy.
  if (files.empty()) {
    for (const std::string& name : paths) {
      if (name.ends_with(".npy")) files.push_back(examine_by_contents(name, hints, findings));
    }
  }
  check_bare_files(path, files, hints, findings);
  remark_on_loss_masks(path, files, hints, findings);
  if (files.empty()) {
    throw InputError(
        "{} holds no token files (.ds, .bin or .npy); folders inside it are not searched. For "
        "text, use hf_dataset_or_datasets or `anygrid tokenize`.",
        path);
  }
  return files;
}

}  // namespace anygrid
