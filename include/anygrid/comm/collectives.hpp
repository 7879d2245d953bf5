#pragma once

#include <cstdint>
#include <exception>
#include <span>

#include "anygrid/core/tensor.hpp"

namespace anygrid {

class Collectives;

/// An operation in flight. Until wait() its tensors may not be written, nor its outputs read.
/// Dropping it does not wait, so that a rank that fails never blocks on its peers. An exception
/// that passes it takes the operation off its tensors, which may then be freed.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  Pending(Collectives& owner, std::uint64_t ticket) : owner_(&owner), ticket_(ticket) {}
  Pending(const Pending&) = default;
  Pending& operator=(const Pending&) = default;
  inline ~Pending();

  /// Later back-end operations see the result. On a GPU this orders streams and does not block
  /// the host. Does nothing the second time.
  inline void wait();

 private:
  Collectives* owner_ = nullptr;
  std::uint64_t ticket_ = 0;
};

struct Message {
  int peer = 0;
  Tensor tensor;
};

/// Communication within one group of ranks, on contiguous tensors in the back end's memory.
///
/// An operation sees the results of all earlier back-end operations, and then advances beside later
/// ones. All ranks of a group start its operations in the same order; any number may be in flight,
/// and waited for in any order. Sums, of float32 or bf16, give the same bits in every run.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Sums in place; every rank gets the same bits.
  virtual Pending all_reduce(Tensor values) = 0;

  /// Leaves the sum of elements parts[rank()] in place; the others become undefined.
  virtual Pending reduce_scatter(Tensor values, Partition parts) = 0;

  /// Spreads elements parts[r] from each rank r to all, in place.
  virtual Pending all_gather(Tensor values, Partition parts) = 0;

  /// Point-to-point messages, to oneself too; only the ranks involved call it. Messages between
  /// two ranks match in order. Empty ones are skipped. The lists need not outlive the call.
  virtual Pending exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;

  /// A GPU loads a kernel at its first launch, which waits for every message in flight on that GPU,
  /// while the peer may be waiting likewise. With `expected`, a pair's messages go through the host
  /// instead. Both ranks say the same, with no message in flight.
  virtual void expect_new_kernels(bool /*expected*/) {}

  /// How long compute stood still for this group since the last call. Call it while the back end
  /// is idle.
  virtual double take_wait_seconds() = 0;

 private:
  friend class Pending;
  virtual void wait(std::uint64_t ticket) = 0;

  /// Stops using the operation's tensors within a second or so, even if that ruins the group.
  virtual void abandon(std::uint64_t /*ticket*/) noexcept {}
};

inline Pending::~Pending() {
  if (owner_ != nullptr && std::uncaught_exceptions() > 0) owner_->abandon(ticket_);
}

inline void Pending::wait() {
  if (owner_ != nullptr) owner_->wait(ticket_);
  owner_ = nullptr;
}

}  // namespace anygrid
