#include <fmt/format.h>

#include "anygrid/core/text.hpp"
#include "timed.hpp"

namespace anygrid::profile {
namespace {

/// Times what communication costs the computation: starting it, and waiting for it.
class TimedCollectives final : public Collectives {
 public:
  TimedCollectives(std::unique_ptr<Collectives> inner, Kind kind,
                   std::shared_ptr<Recorder> recorder)
      : inner_(std::move(inner)), kind_(kind), recorder_(std::move(recorder)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  void expect_new_kernels(bool expected) override { inner_->expect_new_kernels(expected); }
  double take_wait_seconds() override { return inner_->take_wait_seconds(); }

  Pending all_reduce(Tensor values) override {
    return start("all_reduce", values.bytes(), [&] { return inner_->all_reduce(values); });
  }

  Pending reduce_scatter(Tensor values, Partition parts) override {
    return start("reduce_scatter", parts.total() * size_of(values.dtype),
                 [&] { return inner_->reduce_scatter(values, parts); });
  }

  Pending all_gather(Tensor values, Partition parts) override {
    return start("all_gather", parts.total() * size_of(values.dtype),
                 [&] { return inner_->all_gather(values, parts); });
  }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    Index bytes = 0;
    for (const Message& message : sends.empty() ? receives : sends) bytes += message.tensor.bytes();
    const char* name = sends.empty() ? "receive" : receives.empty() ? "send" : "exchange";
    return start(name, bytes, [&] { return inner_->exchange(sends, receives); });
  }

 private:
  struct Operation {
    const char* name = nullptr;
    Index bytes = 0;
    Pending pending;
  };

  template <typename Call>
  Pending start(const char* name, Index bytes, const Call& call) {
    Operation operation{name, bytes};
    const Span span = time("start", operation);
    operation.pending = call();
    in_flight_.emplace(++tickets_, operation);
    return {*this, tickets_};
  }

  void wait(std::uint64_t ticket) override {
    const auto entry = in_flight_.extract(ticket);
    if (entry.empty()) return;
    const Span span = time("wait", entry.mapped());
    entry.mapped().pending.wait();
  }

  // An exception is in flight, so the inner Pending abandons its operation as it ends.
  void abandon(std::uint64_t ticket) noexcept override { in_flight_.erase(ticket); }

  Span time(const char* verb, const Operation& operation) const {
    if (!recorder_->is_on()) return {};
    const char* group = kind_ == Kind::tp   ? "TP"
                        : kind_ == Kind::cp ? "CP"
                        : kind_ == Kind::ep ? "EP"
                        : kind_ == Kind::dp ? "DP"
                                            : "pipeline";
    return {recorder_.get(),
            {kind_, fmt::format("{} {} {}", group, operation.name, verb),
             // The router decides the sizes under EP, so hardly two are alike.
             kind_ == Kind::ep ? "" : format_bytes(operation.bytes)}};
  }

  std::unique_ptr<Collectives> inner_;
  Kind kind_;
  std::shared_ptr<Recorder> recorder_;
  std::uint64_t tickets_ = 0;
  std::map<std::uint64_t, Operation> in_flight_;
};

}  // namespace

std::unique_ptr<Collectives> timed(std::unique_ptr<Collectives> group, Kind kind,
                                   std::shared_ptr<Recorder> recorder) {
  if (group->size() == 1) return group;  // It has nobody to wait for.
  return std::make_unique<TimedCollectives>(std::move(group), kind, std::move(recorder));
}

}  // namespace anygrid::profile
