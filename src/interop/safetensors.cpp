#include "safetensors.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "anygrid/core/bfloat16.hpp"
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

float from_half(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  // Moved into float32's fields, the exponent lacks only the difference of the two biases.
  float value = std::bit_cast<float>(magnitude << 13U) * 0x1p112F;
  if (magnitude < 0x0400) value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x7c00) value = magnitude == 0x7c00 ? INFINITY : NAN;
  return (bits & 0x8000U) != 0 ? -value : value;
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

/// `first` counts the elements in the file from the tensor's offset on.
void read_run(const RawFile& file, const StoredTensor& tensor, Index first, std::span<float> out) {
  const Index width = element_bytes(tensor.dtype);
  if (width == sizeof(double)) {
    std::vector<double> wide(out.size());
    file.read(tensor.offset + first * width, wide.data(), std::ssize(out) * width);
    std::ranges::transform(wide, out.begin(), [](double x) { return static_cast<float>(x); });
    return;
  }
  file.read(tensor.offset + first * width, out.data(), std::ssize(out) * width);
  if (width == sizeof(float)) return;
  // Widened in place, from the end, so that no value is overwritten before it is read.
  const bool is_bfloat = tensor.dtype == "BF16";
  const auto* narrow = reinterpret_cast<const std::byte*>(out.data());
  for (Index i = std::ssize(out) - 1; i >= 0; --i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, narrow + 2 * i, sizeof bits);
    out[i] = is_bfloat ? from_bfloat16(bits) : from_half(bits);
  }
}

/// Sets out[i * spacing] to the file's element first + i * stride, for as many as fit.
void gather_run(const RawFile& file, const StoredTensor& tensor, Index first, Index stride,
                std::span<float> out, Index spacing) {
  constexpr Index kWindow = Index{1} << 16;
  const Index count = ceil_div(std::ssize(out), spacing);
  const Index at_once = std::max<Index>(kWindow / std::max<Index>(stride, 1), 1);
  std::vector<float> window;
  for (Index done = 0; done < count; done += at_once) {
    const Index now = std::min(at_once, count - done);
    window.resize((now - 1) * stride + 1);
    read_run(file, tensor, first + done * stride, window);
    for (Index i = 0; i < now; ++i) out[(done + i) * spacing] = window[i * stride];
  }
}

}  // namespace

Index element_bytes(const std::string& dtype) {
  if (dtype == "F64") return 8;
  if (dtype == "F32") return 4;
  return dtype == "F16" || dtype == "BF16" ? 2 : 0;
}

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

void read_elements(const RawFile& file, const StoredTensor& tensor, Index first,
                   std::span<float> out) {
  const std::vector<Index>& strides = tensor.strides;
  if (strides.empty()) return read_run(file, tensor, first, out);
  ensure(strides.size() <= 2, "only vectors and matrices are read through strides");
  const Index cols = tensor.shape.back();
  const Index count = std::ssize(out);
  const auto place = [&](Index i) {
    return i / cols * strides.front() + i % cols * strides.back();
  };
  if (strides.front() < strides.back()) {  // Transposed: a column's elements lie close together.
    for (Index i = 0; i < std::min(cols, count); ++i) {
      gather_run(file, tensor, place(first + i), strides.front(), out.subspan(i), cols);
    }
    return;
  }
  for (Index i = 0, length = 0; i < count; i += length) {
    length = std::min(cols - (first + i) % cols, count - i);
    gather_run(file, tensor, place(first + i), strides.back(), out.subspan(i, length), 1);
  }
}

StoredTensor matrix_in(StoredTensor stack, Index index) {
  const Index step = stack.strides.empty() ? stack.shape[1] * stack.shape[2] : stack.strides[0];
  stack.offset += index * step * element_bytes(stack.dtype);
  stack.shape.erase(stack.shape.begin());
  if (!stack.strides.empty()) stack.strides.erase(stack.strides.begin());
  return stack;
}

StoredTensor rows_in(StoredTensor matrix, Range rows) {
  const Index step = matrix.strides.empty() ? matrix.shape[1] : matrix.strides[0];
  matrix.offset += rows.begin * step * element_bytes(matrix.dtype);
  matrix.shape[0] = rows.size();
  return matrix;
}

StoredTensor transposed(StoredTensor matrix) {
  if (matrix.strides.empty()) matrix.strides = {matrix.shape[1], 1};
  std::ranges::reverse(matrix.shape);
  std::ranges::reverse(matrix.strides);
  return matrix;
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
