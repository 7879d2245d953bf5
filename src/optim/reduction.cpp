#include "reduction.hpp"

#include <optional>
#include <utility>

#include "model/message_list.hpp"

namespace anygrid {
namespace {

Write write_if_first(bool is_first) {
  return is_first ? Write::replace : Write::add;
}

/// What both kinds share: the gradient in flight, and how many each sum has had in this step.
class CountedReduction : public Reduction {
 public:
  CountedReduction(const Family& family, Backend& backend)
      : buffers_(family.buffers),
        backend_(backend),
        dp_(family.replicas),
        turns_(buffers_.sums.size()) {}

  void start(Index sum, Tensor gradient) final {
    const Partition shards = buffers_.sums[sum].shards;
    in_flight_ = {sum, gradient.col_range(shards[dp_.rank()]), send(gradient, shards)};
  }

  void complete() final {
    if (!in_flight_) return;
    in_flight_->arrival.wait();
    add(buffers_.sums[in_flight_->sum], in_flight_->own, turns_[in_flight_->sum]++);
    in_flight_.reset();
  }

  void finish() final {
    complete();
    std::fill(turns_.begin(), turns_.end(), 0);
  }

 protected:
  virtual Pending send(Tensor gradient, Partition shards) = 0;

  /// `own` is this replica's shard of the gradient that it gave, in its turn number `turn`.
  virtual void add(const GradientSum& sum, Tensor own, Index turn) = 0;

  Tensor total_of(const GradientSum& sum) const { return sum.held.part(sum.shards[dp_.rank()]); }

  const OptimizerBuffers& buffers_;
  Backend& backend_;
  Collectives& dp_;

 private:
  struct InFlight {
    Index sum = 0;
    Tensor own;
    Pending arrival;
  };

  std::vector<Index> turns_;
  std::optional<InFlight> in_flight_;
};

class ReduceScatter final : public CountedReduction {
 public:
  using CountedReduction::CountedReduction;

 private:
  Pending send(Tensor gradient, Partition shards) override {
    return dp_.reduce_scatter(gradient, shards);
  }

  void add(const GradientSum& sum, Tensor own, Index turn) override {
    backend_.fold(total_of(sum), own, write_if_first(turn == 0));
  }
};

/// A term is the gradient of a micro-batch or of one of its pairs, or a group's if replicas keep
/// their groups. In each turn the ranks give the next terms, in the order of the replicas that
/// they come from. One that does not exist is +0, which changes no bit.
class OrderedReduction final : public CountedReduction {
 public:
  OrderedReduction(const Family& family, Index rounds, Backend& backend)
      : CountedReduction(family, backend),
        inbox_(family.staging.inbox),
        senders_(family.setup.senders),
        zigzag_(family.setup.keeps_groups() ? Zigzag{} : family.setup.zigzag),
        group_size_(family.setup.owner_sums_groups() ? family.setup.group_size * zigzag_.pairs : 1),
        each_turn_(terms_of(dp_.size() - 1, senders_ - 1).end),
        terms_(rounds * each_turn_) {}

 private:
  /// Within a turn.
  Range terms_of(int rank, int sender) const {
    const Index replica = Index{rank / zigzag_.ranks} * senders_ + sender;
    return zigzag_.pairs_of(rank % zigzag_.ranks).shifted(replica * zigzag_.pairs);
  }

  /// [terms, shard]. Nothing arrives in this rank's own rows.
  Tensor inbox(Range terms, Index shard) const {
    return inbox_.matrix(terms.size(), shard, terms.begin * shard);
  }

  Pending send(Tensor gradient, Partition shards) override {
    if (dp_.size() == 1) return {};
    // Each begins with another peer, so that no link is everyone's first.
    for (int hops = 1; hops < dp_.size(); ++hops) {
      const int to = (dp_.rank() + hops) % dp_.size();
      const int from = (dp_.rank() + dp_.size() - hops) % dp_.size();
      for (Index row = 0; row < gradient.rows; ++row)
        listed_.sends.push_back({to, gradient.row_range({row, row + 1}).elements(shards[to])});
      for (int sender = 0; sender < senders_; ++sender) {
        const Range terms = terms_of(from, sender);
        for (Index term = terms.begin; term < terms.end; ++term)
          listed_.receives.push_back({from, inbox({term, term + 1}, shards[dp_.rank()].size())});
      }
    }
    return listed_.exchange(dp_);
  }

  void add(const GradientSum& sum, Tensor own, Index turn) override {
    const Tensor total = total_of(sum);
    if (total.empty()) return;
    if (total.data == own.data) return fold_into_own(own);
    if (group_size_ == 1) return fold(total, {0, each_turn_}, own, write_if_first(turn == 0));
    const Range terms = Range{turn, turn + 1}.scaled(each_turn_);
    for (Index number = terms.begin / group_size_; number * group_size_ < terms.end; ++number) {
      const Range group = intersect(Range{number, number + 1}.scaled(group_size_), {0, terms_});
      fold(sum.group, intersect(group, terms).shifted(-terms.begin), own,
           write_if_first(group.begin >= terms.begin));
      if (group.end <= terms.end) backend_.fold(total, sum.group, write_if_first(number == 0));
    }
  }

  void fold(Tensor out, Range some, Tensor own, Write write) {
    const auto take = [&](Tensor terms) {
      if (!terms.empty()) backend_.fold(out, terms, std::exchange(write, Write::add));
    };
    Range mine;
    for (int sender = 0; sender < senders_; ++sender) {
      const Index done = std::exchange(mine, terms_of(dp_.rank(), sender)).end;
      take(inbox(intersect(some, {done, mine.begin}), own.cols));
      take(own.row_range(intersect(some, mine).shifted(sender * mine.size() - mine.begin)));
    }
    take(inbox(intersect(some, {mine.end, each_turn_}), own.cols));
  }

  /// The earlier terms' sum takes the free row, and own + that has the bits of that + own.
  void fold_into_own(Tensor own) {
    if (dp_.size() == 1) return backend_.fold(own, own, Write::replace);  // -0 becomes +0.
    const Index me = dp_.rank();
    backend_.fold(inbox({me, me + 1}, own.cols), inbox({0, me}, own.cols), Write::replace);
    backend_.fold(own, inbox({me, dp_.size()}, own.cols), Write::add);
  }

  Tensor inbox_;
  int senders_;
  Zigzag zigzag_;
  Index group_size_;  ///< In terms.
  Index each_turn_;
  Index terms_;  ///< In a step, unless they are groups.
  MessageList listed_;
};

}  // namespace

std::unique_ptr<Reduction> make_reduction(const Family& family, Index rounds, Backend& backend) {
  if (!family.setup.exact) return std::make_unique<ReduceScatter>(family, backend);
  return std::make_unique<OrderedReduction>(family, rounds, backend);
}

}  // namespace anygrid
