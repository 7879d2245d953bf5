#include "gpu_collectives.hpp"

#include <deque>
#include <mutex>
#include <vector>

#include "anygrid/core/console.hpp"
#include "comm/lone_nccl.hpp"
#include "transports.hpp"

namespace anygrid {
namespace {

/// Does on this GPU all that needs no other rank, and hands the rest to a transport.
class GpuCollectives final : public Collectives {
 public:
  /// A group of one rank has no transport. Only a pair on NCCL has a detour, through the host.
  explicit GpuCollectives(Backend& backend, std::unique_ptr<Collectives> transport = nullptr,
                          std::unique_ptr<Collectives> detour = nullptr)
      : backend_(backend), transport_(std::move(transport)), detour_(std::move(detour)) {}

  int rank() const override { return transport_ ? transport_->rank() : 0; }
  int size() const override { return transport_ ? transport_->size() : 1; }

  Pending all_reduce(Tensor values) override {
    if (!transport_ || values.empty()) return {};
    return transport_->all_reduce(covered(values, {values.size(), size()}));
  }

  Pending reduce_scatter(Tensor values, Partition parts) override {
    if (!transport_ || parts.total() == 0) return {};
    return transport_->reduce_scatter(covered(values, parts), parts);
  }

  Pending all_gather(Tensor values, Partition parts) override {
    if (!transport_ || parts.total() == 0) return {};
    return transport_->all_gather(covered(values, parts), parts);
  }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    sort_out(sends, sends_, own_sends_);
    sort_out(receives, receives_, own_receives_);
    const bool is_local = sends_.empty() && receives_.empty();
    Collectives* way = takes_detour_ ? detour_.get() : transport_.get();
    const Pending pending = is_local ? Pending() : way->exchange(sends_, receives_);
    while (!own_sends_.empty() && !own_receives_.empty()) {
      backend_.copy(own_receives_.front(), own_sends_.front());
      own_sends_.pop_front();
      own_receives_.pop_front();
    }
    return pending;
  }

  void expect_new_kernels(bool expected) override { takes_detour_ = expected && detour_; }

  double take_wait_seconds() override {
    return (transport_ ? transport_->take_wait_seconds() : 0) +
           (detour_ ? detour_->take_wait_seconds() : 0);
  }

 private:
  // Every Pending is a transport's.
  void wait(std::uint64_t /*ticket*/) override {}

  /// The elements that the parts cover, as a vector.
  Tensor covered(Tensor values, Partition parts) const {
    ensure(values.contiguous() && parts.parts == size() && parts.total() <= values.size(),
           "a collective's parts fit its tensor and its group");
    return values.elements({0, parts.total()});
  }

  /// Messages travel as vectors of bytes.
  void sort_out(std::span<const Message> messages, std::vector<Message>& others,
                std::deque<Tensor>& own) const {
    others.clear();
    for (const auto& [peer, tensor] : messages) {
      if (tensor.empty()) continue;
      ensure(tensor.contiguous() && peer >= 0 && peer < size(),
             "a message is contiguous and stays in its group");
      const Tensor bytes{tensor.data, DType::byte, 1, tensor.bytes(), tensor.bytes()};
      if (peer == rank()) {
        own.push_back(bytes);
      } else {
        others.push_back({peer, bytes});
      }
    }
  }

  Backend& backend_;
  std::unique_ptr<Collectives> transport_;
  std::unique_ptr<Collectives> detour_;
  bool takes_detour_ = false;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::deque<Tensor> own_sends_;  ///< Messages to this rank that are not yet matched.
  std::deque<Tensor> own_receives_;
};

/// Collective. If not, the job's first rank says why, once.
bool all_have_nccl(const Communicator& ranks) {
  const std::string problem = ranks.first_text(cuda::nccl_problem());
  if (problem.empty()) return true;
  static std::once_flag warned;
  std::call_once(warned, [&] {
    int job_rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &job_rank);
    Console(job_rank == 0)
        .warn(fmt::format("GPUs talk through host memory, which is slow; {}.", problem));
  });
  return false;
}

}  // namespace

void expect_one_block_cap(const Communicator& world) {
  const auto least = world.reduced<Index>(cuda::nccl_block_cap(), Reduce::min);
  const auto most = world.reduced<Index>(cuda::nccl_block_cap(), Reduce::max);
  world.agree([&] {
    if (least == most) return;
    throw InputError(
        "ANYGRID_NCCL_BLOCKS ranges from {} to {}: give all ranks the same value, as with mpirun "
        "-x.",
        least, most);
  });
}

std::unique_ptr<Collectives> make_gpu_collectives(Communicator ranks, std::string name,
                                                  Backend& backend, bool ranks_share_gpu,
                                                  GroupUse use) {
  if (ranks.size() == 1) return std::make_unique<GpuCollectives>(backend);
  auto* const compute = static_cast<cudaStream_t>(backend.stream().handle);
  std::unique_ptr<Collectives> nccl;
  if (!ranks_share_gpu && all_have_nccl(ranks)) {
    nccl = cuda::make_nccl_collectives(ranks.duplicate(name), compute, use);
    if (ranks.size() > 2) return std::make_unique<GpuCollectives>(backend, std::move(nccl));
  }
  auto staged = cuda::make_staged_collectives(std::move(ranks), std::move(name), compute);
  if (!nccl) return std::make_unique<GpuCollectives>(backend, std::move(staged));
  return std::make_unique<GpuCollectives>(backend, std::move(nccl), std::move(staged));
}

std::string why_no_nccl() {
  return cuda::nccl_problem();
}

std::unique_ptr<Collectives> make_lone_nccl(const Communicator& world, Backend& gpu) {
  return cuda::make_nccl_collectives(world.alone(), static_cast<cudaStream_t>(gpu.stream().handle),
                                     GroupUse::bulk);
}

}  // namespace anygrid
