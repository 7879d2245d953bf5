#pragma once

#include <array>

#include "queue.hpp"

namespace anygrid::cuda {

/// Uploads through a ring of pinned buffers. A copy from ordinary memory may wait for the stream,
/// which would drain the GPU before every micro-batch.
class Uploader {
 public:
  explicit Uploader(const Queue& queue);

  void upload(Tensor device, Tensor host);

 private:
  static constexpr Index kSlotBytes = Index{2} << 20U;
  static constexpr std::size_t kSlots = 4;

  void next_slot();

  const Queue& queue_;
  Allocation ring_;
  std::array<Event, kSlots> emptied_;
  std::size_t slot_ = 0;
  Index used_ = 0;  ///< Of the present slot.
};

/// Waits for the stream.
void download(const Queue& queue, Tensor host, Tensor device);

void zero(const Queue& queue, Tensor out);
void copy(const Queue& queue, Tensor out, Tensor in);

}  // namespace anygrid::cuda
