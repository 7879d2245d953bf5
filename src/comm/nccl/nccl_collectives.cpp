#include <nccl.h>

#include <algorithm>
#include <exception>
#include <list>
#include <utility>

#include "backend/cuda/library.hpp"
#include "comm/process_end.hpp"
#include "stream_watch.hpp"
#include "transports.hpp"

namespace anygrid::cuda {
namespace {

/// Each block of an NCCL kernel keeps a multiprocessor from the products, also while it waits for
/// its peer. Over NVLink a message takes up to 32, so a stage's four links could fill the GPU and
/// leave no room for the work that their peers wait for.
constexpr int kPipelineBlocks = 4;

Library load_nccl() {
  return {"nccl", NCCL_MAJOR, "ncclGetUniqueId"};
}

struct Nccl {
  Library library = load_nccl();
  ANYGRID_IMPORT(ncclAllGather);
  ANYGRID_IMPORT(ncclAllReduce);
  ANYGRID_IMPORT(ncclBroadcast);
  ANYGRID_IMPORT(ncclCommGetAsyncError);
  ANYGRID_IMPORT(ncclCommInitRankConfig);
  ANYGRID_IMPORT(ncclGetErrorString);
  ANYGRID_IMPORT(ncclGetLastError);
  ANYGRID_IMPORT(ncclGetUniqueId);
  ANYGRID_IMPORT(ncclGroupEnd);
  ANYGRID_IMPORT(ncclGroupStart);
  ANYGRID_IMPORT(ncclRecv);
  ANYGRID_IMPORT(ncclReduce);
  ANYGRID_IMPORT(ncclReduceScatter);
  ANYGRID_IMPORT(ncclSend);
};

ncclDataType_t summed_type(Tensor values) {
  ensure(values.dtype == DType::f32 || values.dtype == DType::bf16, "sums are of float32 or bf16");
  return values.dtype == DType::bf16 ? ncclBfloat16 : ncclFloat32;
}

/// A group's operations run in order on a stream of its own, which has priority over compute.
///
/// The communicator is left for the end of the process to close. ncclCommDestroy waits for the
/// peers, as even ncclCommAbort may, and the pipeline's links form a ring in which every rank would
/// wait for the next. Its threads go on calling CUDA, so no exit handler may unload that.
class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Communicator ranks, cudaStream_t compute, GroupUse use)
      : ranks_(std::move(ranks)), compute_(compute), communicator_(connect(use)) {
    if (size() == 2 || use == GroupUse::all_to_all) greet_peers();
  }
  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;

  // A peer may still need our last sends. One that was dropped unfinished is not waited for.
  ~NcclCollectives() override {
    if (std::uncaught_exceptions() == 0 && started_.empty()) cudaStreamSynchronize(stream());
  }

  int rank() const override { return ranks_.rank(); }
  int size() const override { return ranks_.size(); }

  Pending all_reduce(Tensor values) override {
    return start([&] {
      ok(nccl_.ncclAllReduce(values.data, values.data, values.size(), summed_type(values), ncclSum,
                             communicator_, stream()));
    });
  }

  Pending reduce_scatter(Tensor values, Partition parts) override {
    const ncclDataType_t type = summed_type(values);
    const Tensor mine = values.elements(parts[rank()]);
    return start([&] {
      if (parts.even()) {
        return ok(nccl_.ncclReduceScatter(values.data, mine.data, mine.size(), type, ncclSum,
                                          communicator_, stream()));
      }
      for_each_part(values, parts, [&](Tensor part, int owner) {
        ok(nccl_.ncclReduce(part.data, part.data, part.size(), type, ncclSum, owner, communicator_,
                            stream()));
      });
    });
  }

  Pending all_gather(Tensor values, Partition parts) override {
    const Tensor mine = values.elements(parts[rank()]);
    return start([&] {
      if (parts.even()) {
        return ok(nccl_.ncclAllGather(mine.data, values.data, mine.bytes(), ncclUint8,
                                      communicator_, stream()));
      }
      for_each_part(values, parts, [&](Tensor part, int owner) {
        ok(nccl_.ncclBroadcast(part.data, part.data, part.bytes(), ncclUint8, owner, communicator_,
                               stream()));
      });
    });
  }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    return start([&] {
      for (const auto& [peer, tensor] : sends) {
        ok(nccl_.ncclSend(tensor.data, tensor.bytes(), ncclUint8, peer, communicator_, stream()));
      }
      for (const auto& [peer, tensor] : receives) {
        ok(nccl_.ncclRecv(tensor.data, tensor.bytes(), ncclUint8, peer, communicator_, stream()));
      }
    });
  }

  double take_wait_seconds() override {
    retire();
    return std::exchange(wait_seconds_, 0);
  }

 private:
  struct Operation {
    std::uint64_t ticket = 0;
    Event done{Event::Timing::on};    ///< In our stream.
    Event needed{Event::Timing::on};  ///< In the compute stream, where wait() was called.
  };

  cudaStream_t stream() const { return stream_.get(); }

  std::string describe(ncclResult_t status) const {
    return fmt::format("NCCL failed: {} ({}). Run again with NCCL_DEBUG=WARN for more.",
                       nccl_.ncclGetErrorString(status), nccl_.ncclGetLastError(nullptr));
  }

  void ok(ncclResult_t status) const {
    if (status != ncclSuccess) throw RunError("in {}: {}", ranks_.name(), describe(status));
  }

  std::string asynchronous_failure() const {
    ncclResult_t state = ncclSuccess;
    ok(nccl_.ncclCommGetAsyncError(communicator_, &state));
    return state == ncclSuccess || state == ncclInProgress ? "" : describe(state);
  }

  ncclComm_t connect(GroupUse use) const {
    skip_exit_handlers();
    ncclUniqueId id{};
    if (rank() == 0) ok(nccl_.ncclGetUniqueId(&id));
    ranks_.broadcast(std::span(&id, 1));
    const StallGuard guard(ranks_, "NCCL to start");
    ncclComm_t communicator = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    const int blocks = use == GroupUse::pipeline ? kPipelineBlocks : nccl_block_cap();
    if (blocks > 0) config.maxCTAs = blocks;
    ok(nccl_.ncclCommInitRankConfig(&communicator, size(), id, rank(), &config));
    return communicator;
  }

  /// NCCL connects two ranks at their first message in each direction, and holds up the host until
  /// both have started it. In a pipeline, a send that waits for its receive can deadlock.
  void greet_peers() {
    constexpr Index kBytes = 256;
    const Allocation memory = require_device(2 * kBytes, "NCCL's first message");
    const Tensor both{memory.get(), DType::byte, 2, kBytes, kBytes};
    check(cudaMemsetAsync(both.data, 0, both.bytes(), compute_), "cudaMemsetAsync");
    for (int hops = 1; hops < size(); ++hops) {
      const Message send{(rank() + hops) % size(), both.row_range({0, 1})};
      const Message receive{(rank() + size() - hops) % size(), both.row_range({1, 2})};
      exchange({&send, 1}, {&receive, 1}).wait();
    }
    check(cudaStreamSynchronize(compute_), "NCCL's first message");
    take_wait_seconds();
  }

  template <typename Action>
  static void for_each_part(Tensor values, Partition parts, const Action& action) {
    for (int owner = 0; owner < parts.parts; ++owner) {
      if (!parts[owner].empty()) action(values.elements(parts[owner]), owner);
    }
  }

  /// Queues the calls as one NCCL group, behind all that the back end has been asked so far.
  template <typename Calls>
  Pending start(const Calls& calls) {
    if (spare_.empty()) retire();
    if (spare_.empty()) spare_.emplace_back();
    started_.splice(started_.end(), spare_, spare_.begin());
    Operation& operation = started_.back();
    operation.ticket = ++tickets_;
    inputs_ready_.record(compute_);
    inputs_ready_.hold(stream());
    {
      const StallGuard guard(ranks_, "NCCL to connect");
      ok(nccl_.ncclGroupStart());
      calls();
      ok(nccl_.ncclGroupEnd());
    }
    operation.done.record(stream());
    watch_.notice_work();
    return {*this, operation.ticket};
  }

  void wait(std::uint64_t ticket) override {
    const auto operation = std::find_if(started_.begin(), started_.end(),
                                        [&](const Operation& any) { return any.ticket == ticket; });
    if (operation == started_.end()) return;
    operation->needed.record(compute_);
    operation->done.hold(compute_);
    awaited_.splice(awaited_.end(), started_, operation);
  }

  /// Counts the wait for each operation that the GPU is past, and frees its events for another.
  void retire() {
    while (!awaited_.empty() && awaited_.front().needed.is_reached() &&
           awaited_.front().done.is_reached()) {
      wait_seconds_ += std::max(0.0, awaited_.front().done.seconds_since(awaited_.front().needed));
      spare_.splice(spare_.end(), awaited_, awaited_.begin());
    }
  }

  Nccl nccl_;
  Communicator ranks_;
  cudaStream_t compute_;
  ncclComm_t communicator_;
  OwnedStream stream_ = make_stream(Priority::high);
  Event inputs_ready_;
  std::list<Operation> started_;
  std::list<Operation> awaited_;
  std::list<Operation> spare_;
  std::uint64_t tickets_ = 0;
  double wait_seconds_ = 0;
  StreamWatch watch_{ranks_, stream(), [this] { return asynchronous_failure(); }};
};

}  // namespace

std::string nccl_problem() {
  return load_nccl().problem();
}

std::unique_ptr<Collectives> make_nccl_collectives(Communicator ranks, cudaStream_t compute,
                                                   GroupUse use) {
  return std::make_unique<NcclCollectives>(std::move(ranks), compute, use);
}

}  // namespace anygrid::cuda
