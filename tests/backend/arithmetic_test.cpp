#include <bit>
#include <cmath>
#include <cstdlib>

#include "anygrid/core/error.hpp"
#include "anygrid/core/hash.hpp"
#include "backend/cpu/processor.hpp"
#include "backend/cpu/throttle.hpp"
#include "rig.hpp"

namespace anygrid::test {
namespace {

enum class Transposed { neither, left, right };

/// Runs one product and returns its error.
double product_error(Rig& rig, Index rows, Index cols, Index depth, Transposed which, Write write) {
  const auto factor = [&](Index m, Index n, Transposed side) {
    return which == side ? transposed(rig.random(n, m)) : Operand(rig.random(m, n));
  };
  const Operand a = factor(rows, depth, Transposed::left);
  const Operand b = factor(depth, cols, Transposed::right);
  const Tensor out = write == Write::add ? rig.random(rows, cols) : rig.blank(rows, cols);
  const Tensor expected = rig.doubles(out);
  reference.matmul(expected, a, b, write);
  rig->matmul(out, a, b, write);
  return error_of(out, expected, 1);
}

constexpr std::array kTransposed = {Transposed::neither, Transposed::left, Transposed::right};

AdamStep third_step() {
  return {.rate = 0.01F,
          .beta1 = 0.9F,
          .beta2 = 0.95F,
          .one_minus_beta1 = 0.1F,
          .one_minus_beta2 = 0.05F,
          .epsilon = 1e-3F,
          .weight_decay = 0.1F,
          .correction1 = 0.271F,
          .correction2 = 0.142625F,
          .gradient_scale = 0.5F};
}

AdamTensors adam_state(Rig& rig, Index count) {
  const AdamTensors state{rig.random(1, count), rig.random(1, count), rig.random(1, count),
                          rig.random(1, count)};
  for (float& square : std::span(state.exp_avg_sq.as<float>(), count)) square *= square;
  return state;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(arithmetic)

BOOST_AUTO_TEST_CASE(products_match_the_reference) {
  std::vector<std::array<Index, 3>> shapes = {
      {0, 5, 3}, {4, 0, 3}, {3, 5, 0}, {1, 70, 129}, {101, 33, 64}, {9, 1300, 65}, {53, 215, 771}};
  for (Index rows = 1; rows <= 19; ++rows) shapes.push_back({rows, 2 * rows - 1, 1 + rows % 7});
  for (const auto [rows, cols, depth] : shapes) {
    for (const Transposed which : kTransposed) {
      Rig rig;
      BOOST_TEST_CONTEXT(rows << " x " << cols << " x " << depth << ", "
                              << static_cast<int>(which)) {
        for (const Write write : {Write::replace, Write::add})
          BOOST_TEST(product_error(rig, rows, cols, depth, which, write) < 3e-6);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(products_keep_their_bits) {
  check_same_bits([](Rig& rig) {
    for (const Write write : {Write::replace, Write::add}) {
      rig->matmul(rig.random(67, 230), rig.random(67, 401), rig.random(401, 230), write);
      rig->matmul(rig.random(301, 19), transposed(rig.random(27, 301)), rig.random(27, 19), write);
      rig->matmul(rig.random(601, 19), rig.random(601, 99), transposed(rig.random(19, 99)), write);
      rig->matmul(rig.random(1, 700), rig.random(1, 130), transposed(rig.random(700, 130)), write);
      // Libraries treat thin and tiny products, and long strides, in ways of their own.
      rig->matmul(rig.random(1, 7997), rig.random(1, 130), rig.random(130, 7997), write);
      rig->matmul(rig.random(37, 1), rig.random(37, 99), rig.random(99, 1), write);
      rig->matmul(rig.random(1, 1), rig.random(1, 99), transposed(rig.random(1, 99)), write);
      rig->matmul(rig.random(2, 11), rig.random(2, 5), rig.random(5, 11), write);
    }
  });
}

// Single rows and narrow results have kernels of their own.
BOOST_AUTO_TEST_CASE(a_part_of_a_product_has_the_bits_that_it_has_in_the_whole) {
  Rig rig;
  if (!rig->product_rows_are_independent()) return;
  for (const Index depth : {5, 64, 389, 1000}) {
    const Tensor x = rig.random(3, depth);
    const Tensor weight = rig.random(75, depth);
    const Tensor whole = rig.random(3, 75);
    const Tensor start = rig.blank(3, 75);
    rig->copy(start, whole);
    rig->matmul(whole, x, transposed(weight), Write::add);
    for (const Range rows : {Range{1, 2}, Range{0, 3}}) {
      for (const Range cols : {Range{0, 75}, Range{3, 19}, Range{1, 9}, Range{20, 68}}) {
        const Tensor part = rig.blank(rows.size(), cols.size());
        rig->copy(part, start.row_range(rows).col_range(cols));
        rig->matmul(part, x.row_range(rows), transposed(weight.row_range(cols)), Write::add);
        BOOST_TEST(values_of(part) == values_of(whole.row_range(rows).col_range(cols)));
      }
    }
  }
}

// `make test-blas` says which library it has linked in.
BOOST_AUTO_TEST_CASE(the_fingerprint_names_who_computes_the_products) {
  const char* blas = std::getenv("EXPECTED_BLAS");
  const std::string fingerprint = Rig()->fingerprint();
  BOOST_TEST(fingerprint.ends_with(std::string(blas == nullptr ? "" : blas) + " products"),
             fingerprint);
  if (blas == nullptr) return;
  BOOST_TEST(Rig()->warnings().at(0).find("outside exact mode's promise") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_fold_adds_single_terms_from_the_left) {
  Rig rig(3);
  for (const Index rows : {0, 1, 2, 7}) {
    for (const Write write : {Write::replace, Write::add}) {
      const Index cols = 9001;
      const Tensor terms = rig.random(rows, cols);
      const Tensor out = write == Write::add ? rig.random(1, cols) : rig.blank(1, cols);
      const Tensor expected = rig.doubles(out);
      reference.fold(expected, terms, write);
      rig->fold(out, terms, write);
      BOOST_TEST(error_of(out, expected) == 0);
    }
  }
  const Tensor negative_zero = rig.blank(1, 1);
  *negative_zero.as<float>() = -0.0F;
  rig->fold(negative_zero, negative_zero, Write::replace);
  BOOST_TEST(!std::signbit(*negative_zero.as<float>()));
}

BOOST_AUTO_TEST_CASE(sums_and_copies_reach_every_element) {
  Rig rig(3);
  for (const auto [rows, cols] : {std::array<Index, 2>{0, 4}, {1, 70001}, {1499, 37}}) {
    const Tensor a = rig.random(rows, cols);
    const Tensor b = rig.random(rows, cols);
    const Tensor bias = rig.random(1, cols);
    const Tensor out = rig.blank(rows, cols);
    const Tensor expected = rig.blank(rows, cols);
    reference.add(expected, a, b);
    reference.add_bias(expected, bias);
    rig->copy(out, a);
    rig->add(out, out, b);
    rig->add_bias(out, bias);
    BOOST_TEST(error_of(out, expected) == 0);
    rig->zero(out);
    BOOST_TEST((values_of(out) == std::vector<double>(out.size())));
  }
  std::vector<std::int32_t> host(3);
  const Tensor device = rig.integers({9, 9, 9});
  rig->upload(device, rig.integers({1, 2, 3}));
  rig->zero(device.col_range({1, 2}));
  rig->download(view_of(host), device);
  BOOST_TEST(host == (std::vector<std::int32_t>{1, 0, 3}));
}

BOOST_AUTO_TEST_CASE(adamw_follows_its_formula) {
  Rig rig;
  const AdamTensors state = adam_state(rig, 1003);
  const AdamTensors expected{rig.doubles(state.weights), rig.doubles(state.exp_avg),
                             rig.doubles(state.exp_avg_sq), state.gradient};
  reference.adamw(expected, third_step());
  rig->adamw(state, third_step());
  BOOST_TEST(error_of(state.weights, expected.weights) < 3e-7);
  BOOST_TEST(error_of(state.exp_avg, expected.exp_avg) < 3e-7);
  BOOST_TEST(error_of(state.exp_avg_sq, expected.exp_avg_sq) < 3e-7);
}

BOOST_AUTO_TEST_CASE(adamw_is_the_same_wherever_it_is_cut) {
  const Index count = 30011;
  Rig whole(3);
  whole->adamw(adam_state(whole, count), third_step());
  Rig pieces;
  const AdamTensors state = adam_state(pieces, count);
  for (Index first = 0, size = 0; first < count; first += size, size = (size + 1) % 41) {
    const Range cut{first, std::min(count, first + size)};
    pieces->adamw({state.weights.elements(cut), state.exp_avg.elements(cut),
                   state.exp_avg_sq.elements(cut), state.gradient.elements(cut)},
                  third_step());
  }
  BOOST_TEST((whole.bits() == pieces.bits()));
}

BOOST_AUTO_TEST_CASE(squares_are_summed_in_double_precision) {
  std::vector<double> totals;
  for (const int threads : {1, 3}) {
    Rig rig(threads, threads);
    const Tensor x = rig.random(1, 100003, 1e25F);
    const Tensor total = rig.zeros(DType::f64, 1);
    for (const Range cut : {Range{0, 0}, {0, 5}, {5, x.cols}})
      rig->add_squares(total, x.elements(cut));
    const Tensor expected = rig.zeros(DType::f64, 1);
    reference.add_squares(expected, x);
    BOOST_TEST(error_of(total, expected) < 1e-12);
    totals.push_back(*total.as<double>());
  }
  BOOST_TEST(totals[0] == totals[1]);
}

BOOST_AUTO_TEST_CASE(bins_and_checksums_count_every_bit_pattern) {
  Rig rig(3);
  const Tensor x = rig.blank(7, 20001);
  const Index first = Index{1} << 40U;
  const Index row_length = 30000;
  std::vector<std::uint64_t> bins(kSquareBins, 5);
  std::vector<std::uint64_t> checksum(2, 5);
  std::vector<std::uint64_t> expected_bins = bins;
  std::vector<std::uint64_t> expected_checksum = checksum;
  for (Index row = 0; row < x.rows; ++row) {
    for (Index col = 0; col < x.cols; ++col)
      x.row<float>(row)[col] = std::bit_cast<float>(static_cast<std::uint32_t>(combine(row, col)));
    reference.bin_squares(view_of(expected_bins), x.row_range({row, row + 1}));
    rig->bin_squares(view_of(bins), x.row_range({row, row + 1}));
  }
  reference.add_checksum(view_of(expected_checksum), x, first, row_length);
  rig->add_checksum(view_of(checksum), x, first, row_length);
  BOOST_TEST(bins == expected_bins);
  BOOST_TEST(checksum == expected_checksum);
}

BOOST_AUTO_TEST_CASE(the_caller_keeps_its_subnormal_numbers) {
  Rig rig;
  const Tensor x = rig.random(2, 2);
  rig->add(x, x, x);
  const volatile float small = 1e-37F;
  BOOST_TEST(small / 1000 > 0);
}

BOOST_AUTO_TEST_CASE(a_processor_without_our_instructions_is_named) {
  const auto old =
      cpu::Processor::parse("model\t: 45\nmodel name\t: Old Xeon  \nflags\t: sse4_2 avx\n");
  BOOST_CHECK_NO_THROW(old.require(" sse4_2 avx"));
  BOOST_CHECK_EXCEPTION(old.require(" avx fma avx2"), RunError, [](const RunError& error) {
    return std::string(error.what()).find("Old Xeon lacks fma avx2.") != std::string::npos;
  });
  const auto arm =
      cpu::Processor::parse("Features\t: fp sve2\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n");
  BOOST_TEST(arm.name == "Arm 0x41 part 0xd4f");
  BOOST_CHECK_THROW(arm.require("sve"), RunError);
}

BOOST_AUTO_TEST_CASE(threads_rest_only_when_they_lose_more_than_they_saved) {
  cpu::Throttle throttle;
  throttle.record(0, 100, 200);
  throttle.record(100, 100.01, 1e-5);
  BOOST_TEST(throttle.allows_threads(100.01));

  // The machine gets crowded: a region of 0.1 ms now takes 10 ms.
  double now = 101;
  const int regions = 100'000;
  for (int region = 0; region < regions; ++region) {
    const bool in_parallel = throttle.allows_threads(now);
    if (in_parallel) throttle.record(now, now + 0.01, 1e-4);
    now += in_parallel ? 0.01 : 1e-4;
  }
  BOOST_TEST(now - 101 < 1.05 * regions * 1e-4);
  BOOST_TEST(throttle.allows_threads(now + 1));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
