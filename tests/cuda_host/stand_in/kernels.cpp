// Runs a kernel, a block at a time, with a fiber for each thread. A warp runs alone for as long as
// it can, and the order of blocks and warps turns round at every launch, so that a missing barrier
// or a race between blocks changes the result.

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cuda_runtime.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>

#include "stand_in.hpp"

namespace stand_in {
namespace {

namespace context = boost::context;

constexpr unsigned kWarpSize = 32;
constexpr std::size_t kStackBytes = std::size_t{32} << 10U;

enum class State { at_shuffle, at_barrier, finished };

struct Thread {
  context::fiber other_side;  ///< The thread while it rests; the scheduler while it runs.
  State state = State::finished;
  unsigned mask = 0;
  int distance = 0;
  std::uint64_t value = 0;
};

class Block {
 public:
  static Block& instance() {
    static auto* const block = new Block;
    return *block;
  }

  void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& body) {
    while (threads_.size() < threads) add_thread();
    body_ = &body;
    is_reversed_ = !is_reversed_;
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = ordered(block, blocks);
      run_block(threads / kWarpSize);
    }
  }

  /// Called by the running thread.
  Thread& pause(State state) {
    Thread& me = running();
    me.state = state;
    switch_sides(me);
    return me;
  }

  Thread& running() { return threads_[threadIdx.x]; }

 private:
  unsigned ordered(unsigned number, unsigned count) const {
    return is_reversed_ ? count - 1 - number : number;
  }

  static void switch_sides(Thread& thread) {
    context::fiber target = std::move(thread.other_side);
    context::fiber back = std::move(target).resume();
    thread.other_side = std::move(back);
  }

  void add_thread() {
    Thread& thread = threads_.emplace_back();
    thread.other_side = {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                         [this, &thread](context::fiber&& scheduler) -> context::fiber {
                           thread.other_side = std::move(scheduler);
                           while (true) {
                             (*body_)();
                             pause(State::finished);
                           }
                         }};
  }

  void run_block(unsigned warps) {
    unsigned finished = 0;
    while (finished == 0) {
      for (unsigned warp = 0; warp < warps; ++warp) {
        finished += run_warp(ordered(warp, warps) * kWarpSize) == State::finished ? 1 : 0;
      }
    }
    insist(finished == warps, "all threads of a block reach a barrier");
  }

  /// Until its threads have all finished or reached a barrier.
  State run_warp(unsigned first) {
    while (true) {
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        threadIdx.x = first + ordered(lane, kWarpSize);
        switch_sides(running());
      }
      const State state = threads_[first].state;
      std::array<std::uint64_t, kWarpSize> values{};
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        insist(threads_[first + lane].state == state, "a warp's threads meet at the same call");
        values[lane] = threads_[first + lane].value;
      }
      if (state != State::at_shuffle) return state;
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        Thread& thread = threads_[first + lane];
        insist(thread.mask == ~0U && thread.distance < 32, "a shuffle is within a whole warp");
        thread.value = values[lane ^ thread.distance];
      }
    }
  }

  /// Threads are stuck in the middle of the kernel, so nothing can run afterwards.
  static void insist(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "%s\n", Violation(rule).what());
    std::abort();
  }

  std::deque<Thread> threads_;
  const std::function<void()>* body_ = nullptr;
  bool is_reversed_ = false;
};

}  // namespace

void block_barrier() {
  Block::instance().pause(State::at_barrier);
}

std::uint64_t shuffle_xor(unsigned mask, std::uint64_t value, int distance) {
  Thread& me = Block::instance().running();
  me.mask = mask;
  me.distance = distance;
  me.value = value;
  return Block::instance().pause(State::at_shuffle).value;
}

void launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const unsigned blocks = config.gridDim.x;
  const unsigned threads = config.blockDim.x;
  require(blocks > 0 && blocks < 1U << 31U, "a grid has 1 to 2^31 - 1 blocks");
  require(threads > 0 && threads <= 1024 && threads % kWarpSize == 0, "a block is 1 to 32 warps");
  load_kernel(reinterpret_cast<std::uintptr_t>(kernel));
  enqueue(config.stream, [blocks, threads, thread = std::move(thread)] {
    Block::instance().run_grid(blocks, threads, thread);
  });
}

}  // namespace stand_in
