#include "stream_watch.hpp"

#include <cstdio>

namespace anygrid::cuda {

StreamWatch::StreamWatch(const Communicator& ranks, cudaStream_t stream,
                         std::function<std::string()> failure)
    : ranks_(ranks), stream_(stream), failure_(std::move(failure)) {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  thread_ = std::thread([this, gpu] {
    try {
      watch(gpu);
    } catch (const std::exception& error) {
      fmt::print(stderr, "error: on {}, in {}: {}\n", host_name(), ranks_.name(), error.what());
      ranks_.abort(ExitStatus::failure);
    }
  });
}

StreamWatch::~StreamWatch() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void StreamWatch::watch(int gpu) {
  check(cudaSetDevice(gpu), "cudaSetDevice");
  Event probe;
  while (nap()) {
    if (!has_work_.exchange(false)) continue;
    // The guard also covers our own CUDA calls, which a stuck main thread can hold up.
    const StallGuard guard(ranks_, "an NCCL operation");
    probe.record(stream_);
    do {
      if (const std::string failure = failure_(); !failure.empty()) throw RunError("{}", failure);
    } while (!probe.is_reached() && nap());
  }
}

bool StreamWatch::nap() {
  std::unique_lock lock(mutex_);
  return !wake_.wait_for(lock, std::chrono::milliseconds(200), [this] { return ending_; });
}

}  // namespace anygrid::cuda
