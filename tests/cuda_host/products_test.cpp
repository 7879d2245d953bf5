// Matrix products, where cuBLASLt misbehaves or must leave room for NCCL.

#include "backend/cuda/products.hpp"

#include <boost/test/unit_test.hpp>

#include <cmath>

#include "anygrid/backend/devices.hpp"
#include "anygrid/core/error.hpp"
#include "backend/cuda/transfers.hpp"
#include "setting.hpp"
#include "stand_in/stand_in.hpp"
#include "support/scratch.hpp"

namespace anygrid::cuda {
namespace {

using Values = std::vector<float>;

/// Elements after each row and after each matrix.
struct Gaps {
  Index row = 0;
  Index matrix = 0;
};

/// `count` float32 matrices on the GPU, with NaN in their gaps.
class Matrices {
 public:
  Matrices(Queue& queue, Index count, Index rows, Index cols, Gaps gaps, float (*value)(Index))
      : queue_(queue),
        step_(rows * (cols + gaps.row) + gaps.matrix),
        host_(count * step_, NAN),
        memory_(require_device(view_of(host_).bytes(), "a test")),
        first_{memory_.get(), DType::f32, rows, cols, cols + gaps.row} {
    for (Index i = 0; i < count * rows * cols; ++i)
      host_[i / (rows * cols) * step_ + i / cols % rows * first_.stride + i % cols] = value(i);
    Uploader(queue).upload(all(), view_of(host_));
  }

  Tensor first() const { return first_; }
  Index step() const { return step_; }

  /// Without the gaps, unless something has written there.
  Values fetch() {
    download(queue_, view_of(host_), all());
    Values values = host_;
    std::erase_if(values, [](float value) { return std::isnan(value); });
    return values;
  }

 private:
  Tensor all() const { return first_.matrix(1, std::ssize(host_)); }

  Queue& queue_;
  Index step_;
  Values host_;
  Allocation memory_;
  Tensor first_;
};

float one(Index /*i*/) {
  return 1;
}

float wave(Index i) {
  return std::sin(static_cast<float>(i));
}

/// out += a b, with `count` matrices of 8 x terms and terms x 8.
Values product(Index count, Index terms, Gaps gaps = {}, float (*value)(Index) = wave) {
  Queue queue;
  Products products(queue);
  products.prepare();
  const Matrices a(queue, count, 8, terms, gaps, value);
  const Matrices b(queue, count, terms, 8, gaps, value);
  Matrices out(queue, count, 8, 8, gaps, value);
  products.multiply(out.first(), a.first(), b.first(), Write::add,
                    {count, out.step(), a.step(), b.step()});
  return out.fetch();
}

void expect_the_same_bits_at_any_strides() {
  for (const Index count : {1, 3}) {
    const Values packed = product(count, 200);
    BOOST_TEST(std::ssize(packed) == count * 8 * 8);
    for (const Gaps gaps : {Gaps{8, 0}, Gaps{0, 16}, Gaps{8, 16}, Gaps{1, 0}, Gaps{0, 1}})
      BOOST_TEST((product(count, 200, gaps) == packed),
                 count << ", " << gaps.row << ", " << gaps.matrix);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(products)

BOOST_AUTO_TEST_CASE(a_long_sum_has_all_its_terms) {
  for (const Index count : {1, 2}) {
    for (const Index terms : {11'520, 11'521, 11'528})
      BOOST_TEST((product(count, terms, {}, one) == Values(count * 8 * 8, 1 + terms)), terms);
  }
}

BOOST_AUTO_TEST_CASE(strides_change_no_bit) {
  expect_the_same_bits_at_any_strides();
}

BOOST_AUTO_TEST_CASE(strides_that_the_kernel_refuses_change_no_bit) {
  const test::Setting fault("STAND_IN_FAULT", "cublas-no-strides");
  expect_the_same_bits_at_any_strides();
}

BOOST_AUTO_TEST_CASE(an_invalid_answer_of_the_heuristic_is_passed_over) {
  const Values expected = product(1, 200);
  const test::Setting fault("STAND_IN_FAULT", "cublas-invalid-first");
  BOOST_TEST((product(1, 200) == expected));
}

BOOST_AUTO_TEST_CASE(they_leave_room_for_nccl_only_if_asked) {
  product(1, 8);
  BOOST_TEST(stand_in::targeted_multiprocessors() == 0);
  const std::string plain = make_cuda_backend(0)->fingerprint();
  {
    const test::Setting blocks("ANYGRID_NCCL_BLOCKS", "");
    BOOST_TEST(make_cuda_backend(0)->fingerprint() == plain);
  }
  const test::Setting blocks("ANYGRID_NCCL_BLOCKS", "12");
  product(1, 8);
  BOOST_TEST(stand_in::targeted_multiprocessors() == 132 - 12);
  BOOST_TEST(test::contains(make_cuda_backend(0)->fingerprint(), "on 120 multiprocessors"));
}

BOOST_AUTO_TEST_CASE(a_bad_count_of_blocks_is_refused) {
  for (const char* text : {"-1", "33", "8x", " 8", "1e1", "99999999999999999999"}) {
    const test::Setting blocks("ANYGRID_NCCL_BLOCKS", text);
    BOOST_CHECK_THROW(make_cuda_backend(0), InputError);
  }
}

BOOST_AUTO_TEST_CASE(no_routing_needs_a_plan_that_prepare_has_not_made) {
  const std::unique_ptr<Backend> gpu = make_cuda_backend(0);
  gpu->prepare({.tokens = 150,
                .length = 150,
                .hidden = 8,
                .heads = 1,
                .kv_heads = 1,
                .head_dim = 8,
                .expert_widths = {16}});
  const test::Setting fault("STAND_IN_FAULT", "cublas-refuses");
  const std::array memory = {gpu->allocate(1 << 15), gpu->allocate(1 << 15),
                             gpu->allocate(1 << 15)};
  const auto weight_gradient = [&](Index rows) {
    gpu->matmul({memory[0].get(), DType::f32, 32, 8, 8},
                transposed({memory[1].get(), DType::f32, rows, 32, 32}),
                Tensor{memory[2].get(), DType::f32, rows, 8, 8}, Write::add);
  };
  for (const Index rows : {64, 128, 192}) BOOST_CHECK_NO_THROW(weight_gradient(rows));
  BOOST_CHECK_THROW(weight_gradient(100), RunError);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::cuda
