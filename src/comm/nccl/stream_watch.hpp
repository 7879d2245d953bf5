#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "anygrid/comm/communicator.hpp"
#include "backend/cuda/runtime.hpp"

namespace anygrid::cuda {

/// Ends the job if a group's stream fails or stands still for longer than the stall timeout.
///
/// An NCCL kernel waits for its peers for ever, and the host then hangs in any later CUDA call,
/// even a kernel launch. So the watching is done by a thread.
class StreamWatch {
 public:
  /// `failure` describes an asynchronous error, or returns nothing. The thread calls it.
  StreamWatch(const Communicator& ranks, cudaStream_t stream, std::function<std::string()> failure);
  StreamWatch(const StreamWatch&) = delete;
  StreamWatch& operator=(const StreamWatch&) = delete;
  ~StreamWatch();

  /// Call it after queueing an operation.
  void notice_work() { has_work_ = true; }

 private:
  void watch(int gpu);
  bool nap();  ///< False when it is time to end.

  const Communicator& ranks_;
  cudaStream_t stream_;
  std::function<std::string()> failure_;
  std::atomic<bool> has_work_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace anygrid::cuda
