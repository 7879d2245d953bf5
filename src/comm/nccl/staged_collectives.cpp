#include <exception>
#include <map>
#include <utility>
#include <vector>

#include "anygrid/comm/mpi_collectives.hpp"
#include "transports.hpp"

namespace anygrid::cuda {
namespace {

/// An operation downloads its inputs when it starts, which waits for this rank's own stream but
/// for no peer. MPI then advances it on the host, and wait() uploads the results.
class StagedCollectives final : public Collectives {
 public:
  StagedCollectives(std::unique_ptr<Collectives> host, cudaStream_t compute)
      : compute_(compute), host_(std::move(host)) {}
  StagedCollectives(const StagedCollectives&) = delete;
  StagedCollectives& operator=(const StagedCollectives&) = delete;

  // The last uploads may still be reading our buffers.
  ~StagedCollectives() override {
    if (std::uncaught_exceptions() == 0) cudaStreamSynchronize(compute_);
  }

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  Pending all_reduce(Tensor values) override {
    const Range all{0, values.size()};
    return start_in_place(values, all, all,
                          [&](Tensor mirror) { return host_->all_reduce(mirror); });
  }

  Pending reduce_scatter(Tensor values, Partition parts) override {
    return start_in_place(values, {0, values.size()}, parts[rank()],
                          [&](Tensor mirror) { return host_->reduce_scatter(mirror, parts); });
  }

  Pending all_gather(Tensor values, Partition parts) override {
    return start_in_place(values, parts[rank()], {0, values.size()},
                          [&](Tensor mirror) { return host_->all_gather(mirror, parts); });
  }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    Operation& operation = operations_[++tickets_];
    std::vector<Message> host_sends;
    std::vector<Message> host_receives;
    for (const auto& [peer, tensor] : sends) {
      host_sends.push_back({peer, mirror_of(tensor, operation)});
      move(host_sends.back().tensor, tensor, cudaMemcpyDeviceToHost);
    }
    for (const auto& [peer, tensor] : receives) {
      host_receives.push_back({peer, mirror_of(tensor, operation)});
      operation.results.push_back({tensor, host_receives.back().tensor});
    }
    finish_copies();
    operation.on_host = host_->exchange(host_sends, host_receives);
    return {*this, tickets_};
  }

  double take_wait_seconds() override { return host_->take_wait_seconds(); }

 private:
  using Buffers = std::multimap<Index, Allocation>;  ///< By size.

  struct Result {
    Tensor device;
    Tensor host;
  };

  struct Operation {
    Buffers buffers;
    std::vector<Result> results;
    Pending on_host;
  };

  template <typename Start>
  Pending start_in_place(Tensor values, Range read, Range written, const Start& start) {
    Operation& operation = operations_[++tickets_];
    const Tensor mirror = mirror_of(values, operation);
    move(mirror.elements(read), values.elements(read), cudaMemcpyDeviceToHost);
    operation.results.push_back({values.elements(written), mirror.elements(written)});
    finish_copies();
    operation.on_host = start(mirror);
    return {*this, tickets_};
  }

  void wait(std::uint64_t ticket) override {
    const auto found = operations_.find(ticket);
    if (found == operations_.end()) return;
    Operation& operation = found->second;
    operation.on_host.wait();
    for (const auto& [device, host] : operation.results) move(device, host, cudaMemcpyHostToDevice);
    spare_.merge(operation.buffers);
    operations_.erase(found);
  }

  /// Every step needs the same sizes, so only the first one allocates.
  Tensor mirror_of(Tensor device, Operation& operation) {
    auto fitting = spare_.lower_bound(device.bytes());
    if (fitting == spare_.end() || fitting->first > 2 * device.bytes()) {
      fitting = spare_.emplace(device.bytes(), require_pinned(device.bytes(), "messages"));
    }
    Tensor mirror = device;
    mirror.data = operation.buffers.insert(spare_.extract(fitting))->second.get();
    return mirror;
  }

  void move(Tensor to, Tensor from, cudaMemcpyKind direction) const {
    if (from.empty()) return;
    check(cudaMemcpyAsync(to.data, from.data, from.bytes(), direction, compute_),
          "cudaMemcpyAsync");
  }

  /// The downloads, and the uploads from buffers that MPI is about to write again.
  void finish_copies() const { check(cudaStreamSynchronize(compute_), "an operation"); }

  cudaStream_t compute_;
  Buffers spare_;
  std::map<std::uint64_t, Operation> operations_;
  std::uint64_t tickets_ = 0;
  std::unique_ptr<Collectives> host_;  ///< Last, so that it ends before the buffers.
};

}  // namespace

std::unique_ptr<Collectives> make_staged_collectives(Communicator ranks, std::string name,
                                                     cudaStream_t compute) {
  return std::make_unique<StagedCollectives>(
      make_mpi_collectives(std::move(ranks), std::move(name)), compute);
}

}  // namespace anygrid::cuda
