#include <atomic>
#include <cmath>
#include <cstdlib>

#include "matrix.hpp"

namespace {
std::atomic<long> allocations{0};
}

// Not inlined, or the compiler takes free() for a mismatch.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace anygrid::test {
namespace {

struct AttentionCase {
  Index sequences;
  Index length;
  Index heads;
  Index kv_heads;
  Index head_dim;
  Index window = 0;
  Index document = 0;  ///< The length of the first document; each later one is half as long.
  float scale = 1;
};

Attention make_attention(Rig& rig, const AttentionCase& c) {
  const Index tokens = c.sequences * c.length;
  std::vector<std::int32_t> starts;
  for (Index t = 0, start = 0, size = 0; t < tokens && c.document > 0; ++t) {
    const Index at = t % c.length;
    if (at == 0 || at == start + size) {
      size = at == 0 ? c.document + t / c.length : (size + 1) / 2;
      start = at;
    }
    starts.push_back(static_cast<std::int32_t>(start));
  }
  return {rig.random(tokens, (c.heads + 2 * c.kv_heads) * c.head_dim, c.scale),
          rig.blank(tokens, c.heads * c.head_dim),
          rig.blank(1, tokens * c.heads),
          c.heads,
          c.kv_heads,
          c.head_dim,
          c.length,
          c.window,
          rig.integers(starts)};
}

Plain plain_attention(const Plain& qkv, const Attention& shape) {
  const Index d = shape.head_dim;
  Plain out(qkv.rows, shape.heads * d);
  for (Index t = 0; t < qkv.rows; ++t) {
    Index first = t - t % shape.length;
    if (!shape.document_starts.empty()) first += shape.document_starts.as<std::int32_t>()[t];
    if (shape.window > 0) first = std::max(first, t - shape.window + 1);
    for (Index head = 0; head < shape.heads; ++head) {
      const double* q = &qkv.values[t * qkv.cols + head * d];
      double* sum = &out(t, head * d);
      double total = 0;
      for (Index s = first; s <= t; ++s) {
        const double* k =
            &qkv.values[s * qkv.cols + (shape.heads + head * shape.kv_heads / shape.heads) * d];
        double score = 0;
        for (Index i = 0; i < d; ++i) score += q[i] * k[i];
        const double weight = std::exp(score / std::sqrt(d));
        total += weight;
        for (Index i = 0; i < d; ++i) sum[i] += weight * k[shape.kv_heads * d + i];
      }
      for (Index i = 0; i < d; ++i) sum[i] /= total;
    }
  }
  return out;
}

struct HeadCase {
  Index tokens;
  Index hidden;
  Index vocabulary;
  Index slices;
  float scale = 1;
};

constexpr float kZLoss = 0.01F;

/// The head over all slices, as the model runs it.
struct WholeHead {
  WholeHead(Rig& rig, const HeadCase& c)
      : x(rig.random(c.tokens, c.hidden, c.scale)),
        weight(rig.random(c.vocabulary, c.hidden)),
        dx(rig.blank(c.slices * c.tokens, c.hidden)),
        dweight(rig.blank(c.vocabulary, c.hidden)),
        statistics(rig.blank(c.slices, 3 * c.tokens)),
        log_sums(rig.blank(1, c.tokens)),
        loss(rig.zeros(DType::f64, 1)) {
    for (Index t = 0; t < c.tokens; ++t)
      labels.push_back(t % 5 == 3 ? -1
                                  : static_cast<int>((t * 7919 + c.vocabulary - 1) % c.vocabulary));
    const Partition words{c.vocabulary, c.slices};
    const Index bytes =
        head_scratch_bytes(Device::cpu, DType::f32, c.tokens, c.hidden, words.largest());
    for (Index s = 0; s < c.slices; ++s) {
      slices.push_back({x, weight.row_range(words[s]), view_of(labels), words[s],
                        rig.zeros(DType::f32, bytes / 4)});
      std::fill_n(slices.back().scratch.as<float>(), bytes / 4, NAN);
    }
  }

  void run(Rig& rig, Write write) {
    for (Index s = 0; s < statistics.rows; ++s)
      rig->head_statistics(statistics.row_range({s, s + 1}).matrix(x.rows, 3), slices[s]);
    rig->cross_entropy(loss, log_sums, statistics, view_of(labels), kZLoss);
    for (Index s = 0; s < statistics.rows; ++s)
      rig->head_backward(dx.row_range(Range{s, s + 1}.scaled(x.rows)),
                         dweight.row_range(slices[s].vocabulary), write, slices[s], log_sums,
                         kZLoss);
  }

  double plain_loss(const Plain& inputs, const Plain& weights) const {
    double total = 0;
    for (Index t = 0; t < inputs.rows; ++t) {
      if (labels[t] < 0) continue;
      const double* input = &inputs.values[t * inputs.cols];
      const double* row = weights.values.data();
      double sum = 0;
      for (Index word = 0; word < weights.rows; ++word, row += weights.cols) {
        double logit = 0;
        for (Index i = 0; i < weights.cols; ++i) logit += input[i] * row[i];
        sum += std::exp(logit);
        if (word == labels[t]) total -= logit;
      }
      total += std::log(sum) + kZLoss * std::pow(std::log(sum), 2);
    }
    return total;
  }

  Tensor x, weight, dx, dweight, statistics, log_sums, loss;
  std::vector<std::int32_t> labels;
  std::vector<HeadSlice> slices;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(softmax)

BOOST_AUTO_TEST_CASE(attention_and_its_gradient) {
  const std::vector<AttentionCase> cases = {
      {0, 4, 1, 1, 2},          {3, 1, 2, 1, 4},           {2, 17, 6, 2, 6},
      {1, 64, 1, 1, 32},        {1, 70, 2, 1, 130},        {1, 203, 2, 2, 18},
      {2, 130, 1, 1, 8, 1},     {1, 300, 2, 1, 4, 101},    {2, 250, 1, 1, 4, 0, 120},
      {2, 150, 1, 1, 2, 9, 63}, {1, 200, 1, 1, 8, 0, 0, 7}};
  for (const AttentionCase& c : cases) {
    BOOST_TEST_CONTEXT("case " << &c - cases.data()) {
      Rig rig;
      const Attention attention = make_attention(rig, c);
      rig->attention(attention);
      BOOST_TEST(error_of(attention.out, plain_attention(attention.qkv, attention)) <
                 1e-6 * c.scale);
      const Tensor dout = rig.random(attention.out.rows, attention.out.cols);
      const Tensor dqkv = rig.blank(attention.qkv.rows, attention.qkv.cols);
      rig->attention_backward(dqkv, dout, attention);
      check_gradient(dqkv, attention.qkv,
                     [&](const Plain& at) { return dot(dout, plain_attention(at, attention)); });
    }
  }
}

BOOST_AUTO_TEST_CASE(attention_keeps_its_bits_in_one_pass_or_two) {
  check_same_bits([](Rig& rig) {
    for (const AttentionCase& c : {AttentionCase{1, 333, 3, 1, 20}, {2, 290, 4, 2, 6, 150, 200}}) {
      const Attention attention = make_attention(rig, c);
      rig->attention(attention);
      const Tensor dqkv = rig.blank(attention.qkv.rows, attention.qkv.cols);
      rig->attention_backward(dqkv, rig.random(attention.out.rows, attention.out.cols), attention);
    }
  });
}

BOOST_AUTO_TEST_CASE(the_loss_and_its_gradients) {
  const std::vector<HeadCase> cases = {
      {0, 8, 9, 1},      {1, 2, 2, 1},         {5, 40, 2, 3},
      {5, 8, 2, 3},      {37, 16, 500, 2},     {9, 6, 6500, 1},
      {35, 33, 1700, 2}, {20, 48, 900, 1, 15}, {20, 10, 900, 3, 30}};
  for (const HeadCase& c : cases) {
    BOOST_TEST_CONTEXT("case " << &c - cases.data()) {
      Rig rig;
      WholeHead head(rig, c);
      head.run(rig, Write::replace);
      const double expected = head.plain_loss(head.x, head.weight);
      BOOST_TEST(std::abs(*head.loss.as<double>() - expected) <= 1e-6 * expected);

      Plain dx(c.tokens, c.hidden);
      const Plain shares(head.dx);
      for (std::size_t i = 0; i < shares.values.size(); ++i)
        dx.values[i % dx.values.size()] += shares.values[i];
      check_gradient(dx, head.x, [&](const Plain& at) { return head.plain_loss(at, head.weight); });
      Plain dweight(head.dweight);
      check_gradient(dweight, head.weight,
                     [&](const Plain& at) { return head.plain_loss(head.x, at); });

      head.run(rig, Write::add);
      for (double& value : dweight.values) value *= 2;
      BOOST_TEST(error_of(head.dweight, dweight) < 1e-6);
      BOOST_TEST(std::abs(*head.loss.as<double>() - 2 * expected) <= 2e-6 * expected);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_weight_that_is_not_a_number_reaches_the_loss) {
  for (const Index hidden : {8, 40}) {
    Rig rig;
    WholeHead head(rig, {3, hidden, 1000, 2});
    *head.weight.row<float>(700) = NAN;
    head.run(rig, Write::replace);
    BOOST_TEST(std::isnan(*head.loss.as<double>()));
  }
}

BOOST_AUTO_TEST_CASE(the_head_keeps_its_bits) {
  check_same_bits([](Rig& rig) {
    for (const HeadCase& c : {HeadCase{45, 12, 7001, 1}, {70, 50, 3500, 2}})
      WholeHead(rig, c).run(rig, Write::replace);
  });
}

BOOST_AUTO_TEST_CASE(operations_allocate_nothing) {
  Rig rig(2);
  WholeHead narrow(rig, {20, 8, 3000, 1});
  WholeHead wide(rig, {20, 40, 3000, 1});
  const Attention attention = make_attention(rig, {1, 200, 2, 1, 16});
  const Tensor dqkv = rig.blank(200, 64);
  const Norm norm{rig.random(1, 16), 1};
  const Tensor row = rig.random(1, 40000);
  const Tensor bins = rig.zeros(DType::u64, kSquareBins);

  const long before = allocations;
  narrow.run(rig, Write::replace);
  wide.run(rig, Write::replace);
  rig->attention(attention);
  rig->attention_backward(dqkv, attention.out, attention);
  rig->rms_norm_backward(dqkv, Write::replace, norm.weight, Write::add, dqkv, attention.qkv, norm);
  rig->adamw({row, row, row, row}, {});
  rig->add_squares(wide.loss, row);
  rig->bin_squares(bins, row);
  rig->add_checksum(bins, row, 0, row.cols);
  const long after = allocations;
  BOOST_TEST(before > 0);
  BOOST_TEST(after == before);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
