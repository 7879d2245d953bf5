#include "transfers.hpp"

#include <cstring>

#include "anygrid/core/error.hpp"
#include "kernels.hpp"

namespace anygrid::cuda {
namespace {

Index pitch_of(Tensor tensor) {
  return tensor.stride * size_of(tensor.dtype);
}

Index row_bytes_of(Tensor tensor) {
  return tensor.cols * size_of(tensor.dtype);
}

void ensure_transferable(Tensor a, Tensor b) {
  ensure(a.contiguous() && b.contiguous() && a.bytes() == b.bytes(),
         "transfers are between contiguous tensors of one size");
}

}  // namespace

Uploader::Uploader(const Queue& queue)
    : queue_(queue), ring_(require_pinned(kSlots * kSlotBytes, "uploads")) {}

void Uploader::upload(Tensor device, Tensor host) {
  ensure_transferable(device, host);
  for (Index done = 0; done < host.bytes();) {
    if (used_ == kSlotBytes) next_slot();
    const Index bytes = std::min(host.bytes() - done, kSlotBytes - used_);
    std::byte* pinned = ring_.get() + slot_ * kSlotBytes + used_;
    std::memcpy(pinned, host.data + done, bytes);
    check(
        cudaMemcpyAsync(device.data + done, pinned, bytes, cudaMemcpyHostToDevice, queue_.stream()),
        "an upload");
    used_ += round_up(bytes, 256);
    done += bytes;
  }
}

void Uploader::next_slot() {
  emptied_[slot_].record(queue_.stream());
  slot_ = (slot_ + 1) % kSlots;
  emptied_[slot_].synchronize();
  used_ = 0;
}

void download(const Queue& queue, Tensor host, Tensor device) {
  ensure_transferable(host, device);
  if (host.empty()) return;
  // A copy to ordinary memory waits inside the driver, and would hold up other threads' calls.
  queue.synchronize();
  check(
      cudaMemcpyAsync(host.data, device.data, host.bytes(), cudaMemcpyDeviceToHost, queue.stream()),
      "a download");
  queue.synchronize();
}

void zero(const Queue& queue, Tensor out) {
  if (out.empty()) return;
  if (out.contiguous()) {
    check(cudaMemsetAsync(out.data, 0, out.bytes(), queue.stream()), "cudaMemsetAsync");
  } else {
    check(
        cudaMemset2DAsync(out.data, pitch_of(out), 0, row_bytes_of(out), out.rows, queue.stream()),
        "cudaMemset2DAsync");
  }
}

void copy(const Queue& queue, Tensor out, Tensor in) {
  ensure(out.rows == in.rows && out.cols == in.cols, "a copy keeps the shape");
  const bool same_type = out.dtype == in.dtype;
  if (out.empty() || (same_type && out.data == in.data)) return;
  if (same_type && out.contiguous() && in.contiguous()) {
    check(cudaMemcpyAsync(out.data, in.data, in.bytes(), cudaMemcpyDeviceToDevice, queue.stream()),
          "cudaMemcpyAsync");
  } else if (in.dtype == DType::f32 || in.dtype == DType::bf16) {
    kernels::convert(queue, out, in);
  } else {
    ensure(same_type, "only float32 and bf16 are converted");
    check(cudaMemcpy2DAsync(out.data, pitch_of(out), in.data, pitch_of(in), row_bytes_of(in),
                            in.rows, cudaMemcpyDeviceToDevice, queue.stream()),
          "cudaMemcpy2DAsync");
  }
}

}  // namespace anygrid::cuda
