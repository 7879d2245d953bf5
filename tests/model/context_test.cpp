// What context parallelism sends, and in what order with its computation.
#include <boost/test/unit_test.hpp>

#include "anygrid/backend/devices.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/train/forecast.hpp"
#include "model/context_parallel.hpp"

using namespace anygrid;

namespace {

/// One of four CP ranks, with one layer of a sequence of 256 tokens. Its peers are only imagined.
class LoneContextRank final : public Collectives {
 public:
  LoneContextRank(int rank, Index window)
      : plan(config_with(window), {1, 4, 1}, Device::cpu), setup_(plan.model_setup({0, rank, 0})) {
    backend_->prepare(setup_.step_shape());
    Arena counted;
    allocate_context(counted, setup_);
    arena_ = Arena(counted, [&](Index bytes) { return backend_->allocate(bytes); });
    ContextParallel cp(setup_, *backend_, this, allocate_context(arena_, setup_));

    std::vector<float> qkv(64 * 6);
    std::vector<float> dqkv(qkv.size());
    std::vector<float> log_sums(64);
    const Attention attention{.qkv = view_of(qkv).matrix(64, 6),
                              .out = view_of(out_).matrix(64, 2),
                              .log_sums = view_of(log_sums).matrix(64, 1),
                              .heads = 1,
                              .kv_heads = 1,
                              .head_dim = 2,
                              .window = window};
    const MicroBatch batch{.tokens = view_of(log_sums)};
    cp.start_gather(batch, window);
    cp.attend(attention, 0, batch);
    forward = join(events_, ", ");
    cp.start_gather(batch, window);
    cp.attend_backward(view_of(dqkv).matrix(64, 6), attention.out, attention, 0, batch);
    cp.start_sum(batch, window);
    cp.finish_sum({view_of(dqkv).matrix(64, 6)}, batch);
  }

  RunPlan plan;
  std::string forward;
  double bytes_sent = 0;

 private:
  static Config config_with(Index window) {
    Config config;
    config.model = {.hidden = 2,
                    .intermediate = 2,
                    .layers = 1,
                    .heads = 1,
                    .kv_heads = 1,
                    .head_dim = 2,
                    .vocabulary = 2,
                    .windows = {window}};
    config.tokens = {.sequence_length = 256, .micro_batch_size = 1, .global_batch_size = 1};
    config.parallelism.cp = 4;
    return config;
  }

  int rank() const override { return setup_.zigzag.rank; }
  int size() const override { return 4; }
  Pending all_reduce(Tensor /*values*/) override { return {}; }
  Pending reduce_scatter(Tensor /*values*/, Partition /*parts*/) override { return {}; }
  Pending all_gather(Tensor /*values*/, Partition /*parts*/) override { return {}; }
  double take_wait_seconds() override { return 0; }

  Pending exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    Index rows = 0;
    for (const Message& message : sends) bytes_sent += static_cast<double>(message.tensor.bytes());
    for (const Message& message : receives) rows += message.tensor.rows;
    events_.push_back(fmt::format("ask for {}", rows));
    return {*this, 0};
  }

  void wait(std::uint64_t /*ticket*/) override {
    events_.push_back(fmt::format("wait with {} done", std::ranges::count(out_, 0.0F) / 2));
  }

  ModelSetup setup_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  Arena arena_;
  std::vector<float> out_ = std::vector<float>(64 * 2, 1);
  std::vector<std::string> events_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(context_parallel)

BOOST_AUTO_TEST_CASE(the_early_part_is_computed_while_the_late_parts_keys_travel) {
  BOOST_TEST(LoneContextRank(1, 0).forward ==
             "ask for 32, ask for 128, wait with 0 done, wait with 32 done");
}

BOOST_AUTO_TEST_CASE(keys_beyond_the_window_do_not_travel) {
  BOOST_TEST(LoneContextRank(1, 9).forward ==
             "ask for 8, ask for 8, wait with 0 done, wait with 32 done");
}

BOOST_AUTO_TEST_CASE(plan_knows_what_the_busiest_rank_sends) {
  double most = 0;
  for (int rank = 0; rank < 4; ++rank) most = std::max(most, LoneContextRank(rank, 0).bytes_sent);
  BOOST_TEST(forecast_traffic(LoneContextRank(0, 0).plan).cp == most);
}

BOOST_AUTO_TEST_SUITE_END()
