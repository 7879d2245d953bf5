#include <cmath>
#include <complex>

#include "matrix.hpp"

namespace anygrid::test {
namespace {

constexpr float kEpsilon = 1e-3F;

Plain plain_norm(const Plain& x, const Plain& weight) {
  Plain out = x;
  for (std::size_t run = 0; run < x.values.size(); run += weight.cols) {
    double mean = 0;
    for (Index i = 0; i < weight.cols; ++i) mean += std::pow(x.values[run + i], 2) / weight.cols;
    for (Index i = 0; i < weight.cols; ++i)
      out.values[run + i] *= weight(0, i) / std::sqrt(mean + kEpsilon);
  }
  return out;
}

Plain plain_swiglu(const Plain& gate_up) {
  Plain out(gate_up.rows, gate_up.cols / 2);
  for (Index row = 0; row < out.rows; ++row)
    for (Index col = 0; col < out.cols; ++col)
      out(row, col) =
          gate_up(row, col) / (1 + std::exp(-gate_up(row, col))) * gate_up(row, out.cols + col);
  return out;
}

Plain minus(Plain a, const Plain& b) {
  for (std::size_t i = 0; i < a.values.size(); ++i) a.values[i] -= b.values[i];
  return a;
}

/// Some of `count` values, with repeats.
std::vector<std::int32_t> picks(Index size, Index count) {
  std::vector<std::int32_t> values(size);
  for (Index i = 0; i < size; ++i) values[i] = static_cast<std::int32_t>((i * i + 3 * i) % count);
  return values;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(layers)

BOOST_AUTO_TEST_CASE(norms_and_their_gradients) {
  for (const auto [rows, runs, width] :
       {std::array<Index, 3>{0, 1, 5}, {1, 1, 2}, {70, 1, 43}, {33, 3, 16}}) {
    Rig rig;
    const Index cols = runs * width;
    const Norm norm{rig.random(1, width), kEpsilon};
    const Tensor x = rig.random(rows, cols);
    const Tensor out = rig.blank(rows, cols);
    rig->rms_norm(out, x, norm);
    BOOST_TEST(error_of(out, plain_norm(x, norm.weight)) < 1e-6);

    const Tensor dy = rig.random(rows, cols);
    const Plain slopes(dy);
    const Tensor dx = rig.random(rows, cols);
    const Tensor dweight = rig.random(1, width);
    const Plain old_dx(dx);
    const Plain old_dweight(dweight);
    rig->rms_norm_backward(dx, Write::add, dweight, Write::add, dy, x, norm);
    const Tensor new_dweight = rig.blank(1, width);
    rig->rms_norm_backward(dy, Write::replace, new_dweight, Write::replace, dy, x, norm);
    check_gradient(dy, x,
                   [&](const Plain& at) { return dot(slopes, plain_norm(at, norm.weight)); });
    check_gradient(new_dweight, norm.weight,
                   [&](const Plain& at) { return dot(slopes, plain_norm(x, at)); });
    BOOST_TEST(error_of(minus(dx, old_dx), dy, 1) < 1e-6);
    BOOST_TEST(error_of(minus(dweight, old_dweight), new_dweight, 1) < 1e-6);
  }
}

BOOST_AUTO_TEST_CASE(the_fused_norm_has_the_bits_of_its_parts) {
  Rig rig;
  const Norm norm{rig.random(1, 45), kEpsilon};
  const Tensor a = rig.random(9, 45);
  const Tensor b = rig.random(9, 45);
  const Tensor sum = rig.blank(9, 45);
  const Tensor out = rig.blank(9, 45);
  rig->add(sum, a, b);
  rig->rms_norm(out, sum, norm);
  rig->add_rms_norm(b, a, a, b, norm);
  BOOST_TEST(error_of(a, sum) == 0);
  BOOST_TEST(error_of(b, out) == 0);
}

BOOST_AUTO_TEST_CASE(swiglu_and_its_gradient) {
  for (const float scale : {1.0F, 10.0F, 300.0F}) {
    Rig rig;
    const Tensor gate_up = rig.random(11, 2 * 29, scale);
    const Plain before(gate_up);
    const Tensor out = rig.blank(11, 29);
    rig->swiglu(out, gate_up);
    BOOST_TEST(error_of(out, plain_swiglu(before)) < 5e-7);
    const Tensor dout = rig.random(11, 29);
    rig->swiglu_backward(gate_up, dout);
    check_gradient(gate_up, before, [&](const Plain& at) { return dot(dout, plain_swiglu(at)); });
  }
}

BOOST_AUTO_TEST_CASE(the_exponential_is_accurate_over_its_whole_range) {
  Rig rig;
  const Index count = 20000;
  const Tensor gate_up = rig.random(1, 2 * count, 70);
  std::fill_n(gate_up.as<float>() + count, count, 1.0F);
  const Tensor out = rig.blank(1, count);
  rig->swiglu(out, gate_up);
  const Plain expected = plain_swiglu(gate_up);
  double worst = 0;
  for (Index i = 0; i < count; ++i)
    worst = std::max(worst, std::abs(out.as<float>()[i] / expected(0, i) - 1));
  BOOST_TEST(worst < 4e-7);

  *gate_up.as<float>() = NAN;
  rig->swiglu(out, gate_up);
  BOOST_TEST(std::isnan(*out.as<float>()));
}

BOOST_AUTO_TEST_CASE(rope_multiplies_pairs_as_complex_numbers) {
  for (const Index half : {1, 8, 21}) {
    for (const bool inverse : {false, true}) {
      Rig rig;
      const Tensor x = rig.random(10, 3 * 2 * half);
      const Tensor angles = rig.random(7, 2 * half);
      const auto positions = picks(x.rows, angles.rows);
      Plain expected(x);
      for (Index row = 0; row < x.rows; ++row) {
        for (Index pair = 0; pair < x.cols / 2; ++pair) {
          const Index col = pair / half * 2 * half + pair % half;
          const float* angle = angles.row<float>(positions[row]) + pair % half;
          const auto turned = std::complex<double>(expected(row, col), expected(row, col + half)) *
                              std::complex<double>(*angle, inverse ? -angle[half] : angle[half]);
          expected(row, col) = turned.real();
          expected(row, col + half) = turned.imag();
        }
      }
      rig->rope(x, rig.integers(positions), angles, inverse);
      BOOST_TEST(error_of(x, expected) < 2e-7);
    }
  }
}

BOOST_AUTO_TEST_CASE(the_embedding_serves_its_part_of_the_vocabulary) {
  Rig rig(2);
  const Range vocabulary{3, 11};
  const Index skipped = 4;
  const auto tokens = picks(900, 17);
  const Tensor table = rig.random(vocabulary.size(), 75);
  const Tensor dy = rig.random(900, 75);
  Plain expected(900, 75);
  Plain expected_table(table);
  for (Index row = 0; row < dy.rows; ++row) {
    for (Index col = 0; col < dy.cols && vocabulary.contains(tokens[row]); ++col) {
      const Index word = tokens[row] - vocabulary.begin;
      expected(row, col) = table.row<float>(word)[col];
      double& sum = expected_table(word, col);
      if (tokens[row] != skipped) sum = static_cast<float>(sum) + dy.row<float>(row)[col];
    }
  }
  const Tensor out = rig.blank(900, 75);
  rig->embed(out, table, rig.integers(tokens), vocabulary);
  BOOST_TEST(error_of(out, expected) == 0);
  rig->embed_backward(table, dy, rig.integers(tokens), vocabulary, skipped);
  BOOST_TEST(error_of(table, expected_table) == 0);
}

BOOST_AUTO_TEST_CASE(layers_keep_their_bits) {
  check_same_bits([](Rig& rig) {
    const Tensor x = rig.random(2101, 42);
    const Tensor y = rig.random(2101, 42);
    const Norm norm{rig.random(1, 42), kEpsilon};
    rig->add_rms_norm(y, x, x, y, norm);
    rig->rope(y, rig.integers(picks(y.rows, 9)), rig.random(9, 14), false);
    rig->rms_norm_backward(y, Write::replace, rig.random(1, 42), Write::add, y, x, norm);
    const Tensor half = rig.blank(2101, 21);
    rig->swiglu(half, y);
    rig->swiglu_backward(y, half);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
