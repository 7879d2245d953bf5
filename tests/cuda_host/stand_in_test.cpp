// The stand-in is worth only the mistakes that it shows. Here it is given some.

#include "stand_in/stand_in.hpp"

#include <boost/test/unit_test.hpp>
#include <cuda_runtime.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "backend/cuda/launch.cuh"
#include "backend/cuda/transfers.hpp"

namespace anygrid::cuda {
namespace {

__global__ void set_kernel(float* out, float value) {
  out[threadIdx.x] = value;
}

__global__ void reverse_kernel(float* out, bool has_barrier) {
  __shared__ float shared[kThreads];
  shared[threadIdx.x] = out[0] + static_cast<float>(threadIdx.x);
  if (has_barrier) __syncthreads();
  out[kThreads + threadIdx.x] = shared[kThreads - 1 - threadIdx.x];
}

__global__ void half_barrier_kernel(float* /*out*/) {
  if (threadIdx.x < kThreads / 2) __syncthreads();
}

/// Two streams and two rows of zeros, with set_kernel loaded.
struct TwoStreams {
  TwoStreams() {
    zero(writer, both);
    launch(writer, set_kernel, 1, row(0).as<float>(), 0.0F);
    writer.synchronize();
  }

  Tensor row(Index number) const { return both.row_range({number, number + 1}); }

  std::vector<float> second_row(const Queue& queue) const {
    std::vector<float> values(kThreads);
    download(queue, view_of(values), row(1));
    return values;
  }

  Queue writer;
  Queue reader;
  Event event;
  Allocation memory = require_device(2 * kThreads * 4, "a test");
  Tensor both{memory.get(), DType::f32, 2, kThreads, kThreads};
};

/// The signal that ends a child process doing this; 0 for none.
template <typename Action>
int signal_from(const Action& action) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int signal : {SIGSEGV, SIGILL, SIGTRAP, SIGABRT}) std::signal(signal, SIG_DFL);
    close(STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(stand_in_shows, TwoStreams)

BOOST_AUTO_TEST_CASE(a_read_without_an_event) {
  launch(writer, set_kernel, 1, row(0).as<float>(), 7.0F);
  event.record(writer.stream());
  copy(reader, row(1), row(0));
  BOOST_TEST(second_row(reader)[5] == 0);

  event.hold(reader.stream());
  copy(reader, row(1), row(0));
  BOOST_TEST(second_row(reader)[5] == 7);
}

BOOST_AUTO_TEST_CASE(an_overwrite_without_an_event) {
  for (const bool waits : {false, true}) {
    zero(writer, both);
    writer.synchronize();
    copy(reader, row(1), row(0));
    event.record(reader.stream());
    if (waits) event.hold(writer.stream());
    launch(writer, set_kernel, 1, row(0).as<float>(), 7.0F);
    writer.synchronize();
    BOOST_TEST(second_row(reader)[5] == (waits ? 0 : 7));
  }
}

BOOST_AUTO_TEST_CASE(a_pinned_buffer_used_again_too_soon) {
  const Allocation pinned = require_pinned(4, "a test");
  auto* value = reinterpret_cast<float*>(pinned.get());
  *value = 1;
  cudaMemcpyAsync(row(1).data, value, 4, cudaMemcpyHostToDevice, writer.stream());
  *value = 2;
  BOOST_TEST(second_row(writer)[0] == 2);
}

BOOST_AUTO_TEST_CASE(a_missing_barrier) {
  const auto count_right = [&](bool has_barrier, float base) {
    launch(writer, set_kernel, 1, row(0).as<float>(), base);
    launch(writer, reverse_kernel, 1, both.as<float>(), has_barrier);
    const std::vector<float> values = second_row(writer);
    int right = 0;
    for (int i = 0; i < kThreads; ++i) right += values[i] == base + kThreads - 1 - i ? 1 : 0;
    return right;
  };
  BOOST_TEST(count_right(true, 1000) == kThreads);
  BOOST_TEST(count_right(false, 2000) == kThreads / 2);
  BOOST_TEST(signal_from([&] {
               launch(writer, half_barrier_kernel, 1, both.as<float>());
               writer.synchronize();
             }) == SIGABRT);
}

BOOST_AUTO_TEST_CASE(memory_of_the_wrong_side) {
  std::vector<float> host(kThreads);
  BOOST_CHECK_THROW(launch(writer, set_kernel, 1, host.data(), 1.0F), stand_in::Violation);
  BOOST_CHECK_THROW(kernels::add(writer, row(0), row(1), view_of(host)), stand_in::Violation);
  BOOST_CHECK_THROW(copy(writer, row(0), view_of(host)), stand_in::Violation);
  BOOST_TEST(signal_from([&] { *both.as<volatile float>() = 1; }) == SIGSEGV);
}

BOOST_AUTO_TEST_CASE(an_access_out_of_bounds) {
  BOOST_CHECK_THROW(zero(writer, both.matrix(2, kThreads, 1)), stand_in::Violation);
  BOOST_TEST(signal_from([&] {
               launch(writer, set_kernel, 1, row(1).as<float>() + 1, 1.0F);
               writer.synchronize();
             }) == SIGSEGV);
}

BOOST_AUTO_TEST_CASE(a_misaligned_access) {
  Tensor odd = row(0);
  odd.data += 2;
  const int signal = signal_from([&] {
    kernels::add(writer, row(1), odd, odd);
    writer.synchronize();
  });
  BOOST_TEST((signal == SIGILL || signal == SIGTRAP));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::cuda
