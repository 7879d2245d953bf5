#include "safetensors.hpp"

#include <bit>
#include <cstring>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "core/json.hpp"
#include "data/files/paths.hpp"

namespace anygrid::interop {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Index kLengthBytes = 8;
constexpr std::uint64_t kMostHeaderBytes = 100'000'000;

[[noreturn]] void throw_unsound(const std::string& path, const std::string& reason) {
  throw InputError("{} is not a sound safetensors file: {}; copy or download it again", path,
                   reason);
}

/// Null unless `value` is a list of sizes.
std::optional<std::vector<Index>> to_sizes(const Json& value) {
  if (!value.is_array()) return std::nullopt;
  std::vector<Index> sizes;
  for (const Json& item : value) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() >> 53U != 0) return std::nullopt;
    sizes.push_back(item.get<Index>());
  }
  return sizes;
}

std::string read_header_text(const RawFile& file) {
  std::uint64_t length = 0;
  if (file.size() < kLengthBytes) throw_unsound(file.path(), "it is too short for a header");
  file.read(0, &length, kLengthBytes);
  if (std::memcmp(&length, "version ", kLengthBytes) == 0) {
    throw InputError("{} is only a Git LFS pointer; run `git lfs pull` in its folder", file.path());
  }
  if (length > kMostHeaderBytes || kLengthBytes + static_cast<Index>(length) > file.size()) {
    throw_unsound(file.path(),
                  fmt::format("its header claims {} bytes; the file has {}, and the limit is {}",
                              length, file.size(), kMostHeaderBytes));
  }
  std::string text(length, '\0');
  file.read(kLengthBytes, text.data(), std::ssize(text));
  return text;
}

}  // namespace

Safetensors read_safetensors(const std::string& path) {
  if (!is_file(path)) throw InputError("{} is missing; copy or download the model again", path);
  const RawFile file(path, RawFile::Mode::read);
  const std::string text = read_header_text(file);
  const Json header = parse_json_object(text, "the header of " + path);
  const Index start = kLengthBytes + std::ssize(text);

  Safetensors contents;
  std::vector<std::pair<Index, Index>> spans;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) contents.metadata[key] = value;
      }
      continue;
    }
    const auto shape = to_sizes(member(entry, "shape"));
    const auto span = to_sizes(member(entry, "data_offsets"));
    if (!member(entry, "dtype").is_string() || !shape || !span || span->size() != 2 ||
        span->back() < span->front()) {
      throw_unsound(path, fmt::format("the entry of {} is {}", excerpt(name), excerpt(entry)));
    }
    const StoredTensor tensor{path, entry["dtype"], *shape, start + span->front()};
    auto bytes = static_cast<double>(element_bytes(tensor.dtype));
    for (const Index extent : *shape) bytes *= static_cast<double>(extent);
    if (element_bytes(tensor.dtype) > 0 &&
        bytes != static_cast<double>(span->back() - span->front())) {
      throw_unsound(path, fmt::format("{} has the shape {} but {} bytes", excerpt(name), *shape,
                                      span->back() - span->front()));
    }
    contents.tensors[name] = tensor;
    spans.emplace_back(span->front(), span->back());
  }
  std::ranges::sort(spans);
  Index covered = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != covered) throw_unsound(path, "its tensors overlap or leave a gap");
    covered = end;
  }
  if (start + covered != file.size()) {
    throw_unsound(path, fmt::format("it should have {} bytes, but has {}",
                                    format_count(start + covered), format_count(file.size())));
  }
  return contents;
}

std::string safetensors_header(std::vector<std::pair<std::string, StoredTensor>>& tensors) {
  OrderedJson header;
  header["__metadata__"]["format"] = "pt";
  Index end = 0;
  for (auto& [name, tensor] : tensors) {
    Index bytes = element_bytes(tensor.dtype);
    for (const Index extent : tensor.shape) bytes *= extent;
    tensor.offset = std::exchange(end, end + bytes);
    header[name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {tensor.offset, end}}};
  }
  std::string text = json_text(header);
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const Index length = std::ssize(text);
  for (auto& entry : tensors) entry.second.offset += kLengthBytes + length;
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace anygrid::interop
