#include "array_files.hpp"

#include <array>

#include "anygrid/core/error.hpp"
#include "core/strings.hpp"

namespace anygrid {
namespace {

constexpr Index kMaxNumpyHeader = 1 << 20;
constexpr Index kWidthTrialBytes = 16 << 10;

/// What stands between `open` and `close` after a key of NumPy's header, a Python dictionary.
std::optional<std::string_view> header_value(std::string_view header, std::string_view key,
                                             std::string_view open, char close) {
  const std::string start = fmt::format("'{}':{}", key, open);
  const std::size_t at = header.find(start);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + start.size());
  return header.substr(0, header.find(close));
}

/// Such as "<u2": the byte order, the kind and the size.
void read_element_type(std::string_view type, TokenFile& file) {
  if (type.size() != 3 || !is_one_of(type.substr(0, 1), {"<", ">", "|", "="}) ||
      !is_one_of(type.substr(1), {"u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"})) {
    throw InputError(
        "{} holds elements of the type {:.40}, not integers. Save the tokens as one "
        "array, after `.astype(numpy.uint32)`.",
        file.path, json_quote(type));
  }
  file.facts.is_big_endian = type[0] == '>';
  file.facts.is_signed = type[1] == 'i';
  file.facts.width = type[2] - '0';
}

/// Such as "100,2049". Returns the number of axes that are longer than 1.
int read_shape(std::string_view shape, TokenFile& file) {
  Index& tokens = file.facts.tokens = 1;
  int axes = 0;
  for (std::string_view part : split(shape, ',')) {
    if (part.ends_with('L')) part.remove_suffix(1);  // From Python 2.
    const Index length = part.empty() ? 1 : parse_number<Index>(part).value_or(-1);
    if (length < 0 || (length > 0 && tokens > (Index{1} << 56) / length)) {
      throw InputError("{} has the impossible shape ({:.60}). {}", file.path, shape, kCopyAgain);
    }
    tokens *= length;
    if (length > 1 && ++axes > 1) file.facts.row = length;
  }
  return axes;
}

/// The width that a file's first tokens show beyond doubt. In 16-bit tokens, every second number is
/// as large as the others; in wider ones, it is the upper half of an id, and so is tiny.
std::optional<int> apparent_width(const File& file) {
  const std::string start = file.read(0, kWidthTrialBytes);
  if (start.size() < 128) return {};
  std::array<int, 4> most{};  // Of every fourth 16-bit number.
  for (std::size_t i = 0; i < start.size() / 2; ++i)
    most[i % 4] = std::max<int>(most[i % 4], load<std::uint16_t>(&start[2 * i]));
  const int lower = std::max(most[0], most[2]);
  const int upper = std::max(most[1], most[3]);
  if (upper >= 64) return 2;  // No tokenizer has 64 x 65,536 ids.
  if (lower <= 64 * upper) return {};
  return most[2] == 0 && most[3] == 0 ? 8 : 4;
}

void refuse_other_contents(const std::string& path, std::string_view start) {
  if (start.starts_with("version https://git-lfs"))
    throw InputError("{} is only a pointer of Git LFS. Fetch its contents with `git lfs pull`.",
                     path);
  if (start.starts_with("PK\3\4")) {
    throw InputError(
        "{} is a ZIP archive, as torch.save and numpy.savez write. Save the tokens with "
        "numpy.save.",
        path);
  }
}

}  // namespace

TokenFile examine_numpy(const std::string& path) {
  const File contents(path);
  const int version = contents.number_at<std::uint8_t>(6);
  const Index begin = version == 1 ? 10 : 12;
  const Index length =
      version == 1 ? contents.number_at<std::uint16_t>(8) : contents.number_at<std::uint32_t>(8);
  std::string header = contents.read(begin, std::min(length, kMaxNumpyHeader));
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  const bool is_whole = begin + length <= contents.size();
  const auto shape = header_value(header, "shape", "(", ')');
  if (version < 1 || version > 3 || !is_whole || !shape) {
    throw InputError("{} has no NumPy header of version 1, 2 or 3. {}", path, kCopyAgain);
  }
  TokenFile file{path, {.format = TokenFile::Format::numpy, .bytes = contents.size()}};
  TokenFile::Facts& facts = file.facts;
  facts.header = begin + length;
  read_element_type(header_value(header, "descr", "'", '\'').value_or("record"), file);
  if (read_shape(*shape, file) > 1 && header_value(header, "fortran_order", "True", ',')) {
    throw InputError(
        "{} is in Fortran order, so its rows do not lie together. Save "
        "`numpy.ascontiguousarray` of the array.",
        path);
  }
  file.expect_promised_size();
  return file;
}

TokenFile examine_bare(const std::string& path, const WidthHints& hints, Findings& findings) {
  const File contents(path);
  refuse_other_contents(path, contents.read(0, 32));
  if (contents.size() == 0) findings.warnings.push_back(path + " is empty.");
  // No release read such a file, so there is no earlier reading to keep.
  const int width = choose_width(path, {hints.configured, hints.vocabulary}, findings);
  TokenFile file{path,
                 {.format = TokenFile::Format::bare, .width = width, .bytes = contents.size()}};
  file.count_whole_tokens();
  return file;
}

int choose_width(const std::string& path, const WidthHints& hints, Findings& findings) {
  const int expected = hints.configured.value_or(token_width(hints.vocabulary));
  const int apparent = apparent_width(File(path)).value_or(expected);
  if (apparent == expected) return expected;
  // The folder is named, so that its many files give one warning.
  const std::string seen =
      fmt::format("token files in {} look like tokens of {} bytes", parent_folder(path), apparent);
  std::string warning;
  if (hints.configured) {
    warning = fmt::format("{}, but are read as token_size_in_bytes says, with {}.", seen, expected);
  } else if (hints.keeps_guess) {
    warning = fmt::format(
        "{}, but this stage began reading them with {}, and goes on so. Add a stage that states "
        "token_size_in_bytes.",
        seen, expected);
  } else {
    warning = fmt::format(
        "{}, and are read so, though vocab_size suggests {}. If that is wrong, set "
        "token_size_in_bytes.",
        seen, expected);
  }
  if (findings.warnings.empty() || findings.warnings.back() != warning)
    findings.warnings.push_back(warning);
  return hints.configured || hints.keeps_guess ? expected : apparent;
}

}  // namespace anygrid
