#pragma once

#include <cstring>
#include <vector>

#include "anygrid/backend/backend.hpp"
#include "anygrid/core/bfloat16.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid::checks {

/// Float32 on any device, and bf16 on a GPU.
inline std::vector<DType> compute_types(const Backend& backend) {
  if (backend.device() == Device::cpu) return {DType::f32};
  return {DType::f32, DType::bf16};
}

/// A vector on a device, with a copy on the host whose elements can be handled as numbers.
class DeviceArray {
 public:
  /// The host's copy starts with all bits set, which is NaN in every floating-point type.
  DeviceArray(Backend& backend, DType dtype, Index count)
      : backend_(&backend),
        bytes_(count * size_of(dtype), std::byte{0xff}),
        memory_(backend.allocate(std::ssize(bytes_) + 1)),
        device_{memory_.get(), dtype, 1, count, count} {
    if (!memory_) throw RunError("the device has no room for {}", format_bytes(device_.bytes()));
  }

  const Tensor& device() const { return device_; }
  void upload() { backend_->upload(device_, host()); }
  void download() { backend_->download(host(), device_); }

  std::uint64_t bits(Index at) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes_[at * size_of(device_.dtype)], size_of(device_.dtype));
    return bits;
  }

  double get(Index at) const {
    const Tensor values = host();
    if (values.dtype == DType::f32) return values.as<float>()[at];
    if (values.dtype == DType::bf16) return from_bfloat16(values.as<std::uint16_t>()[at]);
    if (values.dtype == DType::f64) return values.as<double>()[at];
    if (values.dtype == DType::i32) return values.as<std::int32_t>()[at];
    return static_cast<double>(bits(at));
  }

  void set(Index at, double value) {
    const Tensor values = host();
    const auto single = static_cast<float>(value);
    if (values.dtype == DType::f32) values.as<float>()[at] = single;
    if (values.dtype == DType::bf16) values.as<std::uint16_t>()[at] = to_bfloat16(single);
    if (values.dtype == DType::f64) values.as<double>()[at] = value;
    if (values.dtype == DType::i32) values.as<std::int32_t>()[at] = static_cast<int>(value);
    if (values.dtype == DType::u64) values.as<Index>()[at] = static_cast<Index>(value);
  }

 private:
  Tensor host() const {
    Tensor tensor = device_;
    tensor.data = const_cast<std::byte*>(bytes_.data());
    return tensor;
  }

  Backend* backend_;
  std::vector<std::byte> bytes_;
  Allocation memory_;
  Tensor device_;
};

}  // namespace anygrid::checks
