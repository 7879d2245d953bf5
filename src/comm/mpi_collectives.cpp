#include "anygrid/comm/mpi_collectives.hpp"

#include <array>
#include <deque>

#include "anygrid/core/bfloat16.hpp"
#include "halving.hpp"
#include "job_state.hpp"

namespace anygrid {
namespace {

// Terms arrive in a few chunks that stay in the cache until they are added. Other transfers need no
// scratch, and many are posted ahead so that a peer can fetch them while this rank computes.
constexpr Index kChunkBytes = Index{256} * 1024;
constexpr int kTermSlots = 4;
constexpr int kChunksAhead = 64;
constexpr int kCollectiveTag = 1;
constexpr int kExchangeTag = 2;
constexpr std::size_t kUsualOperations = 256;
constexpr double kAbandonSeconds = 1;

void add_terms(Tensor sums, const std::byte* terms) {
  const Index count = sums.size();
  if (sums.dtype == DType::f32) {
    auto* out = sums.as<float>();
    const auto* in = reinterpret_cast<const float*>(terms);
#pragma omp simd
    for (Index i = 0; i < count; ++i) out[i] += in[i];
  } else {
    auto* out = sums.as<std::uint16_t>();
    const auto* in = reinterpret_cast<const std::uint16_t*>(terms);
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      out[i] = to_bfloat16(from_bfloat16(out[i]) + from_bfloat16(in[i]));
    }
  }
}

/// Collectives run one after another, in the order of the calls. Exchanges start at once.
class MpiCollectives final : public Collectives, private ProgressEngine::Client {
 public:
  explicit MpiCollectives(Communicator ranks)
      : ranks_(std::move(ranks)),
        progress_(ranks_.job().progress),
        terms_(std::make_unique_for_overwrite<std::byte[]>(kTermSlots * kChunkBytes)),
        exchanges_(kUsualOperations / 8) {
    queue_.reserve(kUsualOperations);
    turns_.reserve(kUsualOperations);
    const auto held = progress_.lock();
    progress_.add(*this);
  }

  ~MpiCollectives() override {
    const auto held = progress_.lock();
    progress_.remove(*this);
  }

  int rank() const override { return ranks_.rank(); }
  int size() const override { return ranks_.size(); }

  Pending all_reduce(Tensor values) override {
    return enqueue({values, {values.size(), size()}, true, true});
  }

  Pending reduce_scatter(Tensor values, Partition parts) override {
    return enqueue({values, parts, true, false});
  }

  Pending all_gather(Tensor values, Partition parts) override {
    return enqueue({values, parts, false, true});
  }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    const Stopwatch posting;
    const auto held = progress_.lock();
    ensure(!abandoned_, "an abandoned group is not used again");
    const auto spare = std::find_if(exchanges_.begin(), exchanges_.end(),
                                    [](const Exchange& old) { return old.unfinished == 0; });
    Exchange& exchange = spare != exchanges_.end() ? *spare : exchanges_.emplace_back();
    exchange.ticket = ++tickets_;
    for (const Message& message : sends) post(Posting::Way::send, message, exchange);
    for (const Message& message : receives) post(Posting::Way::receive, message, exchange);
    wait_seconds_ += posting.seconds();
    return {*this, exchange.ticket};
  }

  double take_wait_seconds() override { return std::exchange(wait_seconds_, 0); }

 private:
  struct Collective {
    Tensor values;
    Partition parts;
    bool scatters = false;
    bool gathers = false;
    std::uint64_t ticket = 0;
  };

  struct Exchange {
    std::uint64_t ticket = 0;
    int unfinished = 0;
  };

  Pending enqueue(Collective collective) {
    if (size() == 1 || collective.parts.total() == 0) return {};
    const Tensor& values = collective.values;
    ensure(values.contiguous() && collective.parts.parts == size() &&
               collective.parts.total() <= values.size(),
           "a collective's parts fit its tensor and its group");
    ensure(!collective.scatters || values.dtype == DType::f32 || values.dtype == DType::bf16,
           "sums are of float32 or bf16");
    const Stopwatch posting;
    const auto held = progress_.lock();
    ensure(!abandoned_, "an abandoned group is not used again");
    collective.ticket = ++tickets_;
    queue_.push_back(collective);
    advance();
    wait_seconds_ += posting.seconds();
    return {*this, collective.ticket};
  }

  void post(Posting::Way way, const Message& message, Exchange& exchange) {
    ensure(message.tensor.contiguous(), "a message is contiguous");
    for_each_piece(message.tensor.bytes(), kLongestMessage, [&](Index begin, int bytes) {
      const Posting piece{way, message.tensor.data + begin, bytes, message.peer, kExchangeTag};
      progress_.post(*this, ranks_.handle(), piece, exchange.unfinished);
    });
  }

  /// What the operation is, for a message; null once it is done.
  const char* in_flight(std::uint64_t ticket) const {
    for (const Collective& collective : queue_) {
      if (collective.ticket != ticket) continue;
      if (!collective.scatters) return "an all-gather";
      return collective.gathers ? "an all-reduce" : "a reduce-scatter";
    }
    for (const Exchange& exchange : exchanges_) {
      if (exchange.ticket == ticket && exchange.unfinished > 0) return "a message";
    }
    return nullptr;
  }

  void wait(std::uint64_t ticket) override {
    const Stopwatch waiting;
    auto held = progress_.lock();
    ensure(!abandoned_, "an abandoned group is not used again");
    const char* what = in_flight(ticket);
    held.unlock();
    if (what != nullptr) {
      const StallGuard guard(ranks_, what);
      progress_.drive_until([&] { return in_flight(ticket) == nullptr; });
    }
    wait_seconds_ += waiting.seconds();
  }

  // If all ranks fail alike, the operation finishes in time and nothing is left half done.
  void abandon(std::uint64_t ticket) noexcept override {
    const Stopwatch grace;
    progress_.drive_until(
        [&] { return in_flight(ticket) == nullptr || grace.seconds() > kAbandonSeconds; });
    const auto held = progress_.lock();
    if (in_flight(ticket) == nullptr) return;
    progress_.remove(*this);
    queue_.clear();
    abandoned_ = true;
  }

  void advance() override {
    while (!queue_.empty()) {
      const Collective& first = queue_.front();
      if (turns_.empty()) {
        if (first.scatters) append_reduce_scatter(turns_, first.parts, rank());
        if (first.gathers) append_all_gather(turns_, first.parts, rank());
      }
      for (; turn_ < turns_.size(); ++turn_) {
        if (!take_turn(first.values, turns_[turn_])) return;
      }
      turns_.clear();
      turn_ = 0;
      queue_.erase(queue_.begin());
    }
  }

  /// Goes as far as it can without waiting, and returns whether the turn is over. The turn's ranges
  /// shrink to what is not yet posted.
  bool take_turn(const Tensor& values, Turn& turn) {
    const auto next_chunk = [&](Range& rest) {
      const Range chunk{rest.begin,
                        std::min(rest.end, rest.begin + kChunkBytes / size_of(values.dtype))};
      rest.begin = chunk.end;
      return values.elements(chunk);
    };
    const auto post_chunk = [&](Posting::Way way, std::byte* data, Index bytes, int& unfinished) {
      const Posting chunk{way, data, static_cast<int>(bytes), turn.peer, kCollectiveTag};
      progress_.post(*this, ranks_.handle(), chunk, unfinished);
    };
    while (!turn.send.empty() && sending_ < kChunksAhead) {
      const Tensor chunk = next_chunk(turn.send);
      post_chunk(Posting::Way::send, chunk.data, chunk.bytes(), sending_);
    }
    while (!turn.adds && !turn.receive.empty() && receiving_ < kChunksAhead) {
      const Tensor chunk = next_chunk(turn.receive);
      post_chunk(Posting::Way::receive, chunk.data, chunk.bytes(), receiving_);
    }
    bool adding = false;
    for (int i = 0; i < kTermSlots && turn.adds; ++i) {
      TermSlot& slot = slots_[i];
      std::byte* terms = terms_.get() + i * kChunkBytes;
      if (slot.unfinished == 0) {
        add_terms(slot.sums, terms);
        slot.sums = next_chunk(turn.receive);
        if (slot.sums.empty()) continue;
        post_chunk(Posting::Way::receive, terms, slot.sums.bytes(), slot.unfinished);
      }
      adding = true;
    }
    return sending_ == 0 && receiving_ == 0 && !adding;
  }

  struct TermSlot {
    Tensor sums;  ///< Where the slot's terms will be added; empty if it is free.
    int unfinished = 0;
  };

  Communicator ranks_;
  ProgressEngine& progress_;
  std::unique_ptr<std::byte[]> terms_;
  double wait_seconds_ = 0;

  // Under the progress lock.
  std::uint64_t tickets_ = 0;
  bool abandoned_ = false;
  std::deque<Exchange>
      exchanges_;  ///< Reused, and never moved, since ProgressEngine points into them.
  std::vector<Collective> queue_;
  std::vector<Turn> turns_;  ///< Of the first in the queue.
  std::size_t turn_ = 0;
  int sending_ = 0;
  int receiving_ = 0;
  std::array<TermSlot, kTermSlots> slots_{};
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(Communicator ranks, std::string name) {
  ranks.rename(std::move(name));
  return std::make_unique<MpiCollectives>(std::move(ranks));
}

}  // namespace anygrid
