#include "stored_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "anygrid/core/bfloat16.hpp"
#include "anygrid/core/error.hpp"

namespace anygrid::interop {
namespace {

float from_half(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  // Moved into float32's fields, the exponent lacks only the difference of the two biases.
  float value = std::bit_cast<float>(magnitude << 13U) * 0x1p112F;
  if (magnitude < 0x0400) value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x7c00) value = magnitude == 0x7c00 ? INFINITY : NAN;
  return (bits & 0x8000U) != 0 ? -value : value;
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

}  // namespace anygrid::interop
