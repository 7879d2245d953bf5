// Scaled dot-product attention (Vaswani et al. 2017, arXiv:1706.03762) with grouped queries
// (Ainslie et al. 2023, arXiv:2305.13245), and vocabulary-parallel cross entropy (Shoeybi et al.
// 2019, arXiv:1909.08053) with z-loss. Both hold their whole matrix of scores.

#include <cmath>

#include "array.hpp"
#include "reference.hpp"

namespace anygrid {

using namespace float64;

namespace {

/// The rows of the keys that one query of a sequence sees.
Range visible_keys(const Attention& attention, Index sequence, Index query) {
  Range keys{0, attention.query_offset + query + 1};
  if (!attention.document_starts.empty())
    keys.begin = integer(attention.document_starts, sequence * attention.length + query);
  if (attention.window > 0) keys.begin = std::max(keys.begin, keys.end - attention.window);
  return keys.shifted(-attention.first_key);
}

/// One sequence's keys and values up to its last query, or their gradient: [keys, 2 kv_heads d].
Tensor used_keys_values(Tensor qkv, Tensor apart, const Attention& attention, Index sequence) {
  const Tensor all =
      apart.empty() ? qkv.col_range({attention.heads * attention.head_dim, qkv.cols}) : apart;
  const Index sequences = qkv.rows / attention.length;
  return rows(all, sequence, all.rows / sequences)
      .first_rows(attention.query_offset + attention.length - attention.first_key);
}

/// One query head of one sequence, with its weights p = softmax(mask(q k^T / sqrt(d))).
struct AttentionHead {
  AttentionHead(const Attention& attention, Index sequence, Index head)
      : kv_head(head / (attention.heads / attention.kv_heads)), log_sums(1, attention.length) {
    const Index d = attention.head_dim;
    const Tensor keys_values =
        used_keys_values(attention.qkv, attention.keys_values, attention, sequence);
    q = load(columns(rows(attention.qkv, sequence, attention.length), head, d));
    k = load(columns(keys_values, kv_head, d));
    v = load(columns(keys_values, attention.kv_heads + kv_head, d));

    const Array scores = product(q, k.transpose()) / std::sqrt(d);
    p = Array::Zero(scores.rows(), scores.cols());
    for (Index i = 0; i < attention.length; ++i) {
      const Range keys = visible_keys(attention, sequence, i);
      const Row seen = scores.row(i).segment(keys.begin, keys.size());
      const double maximum = seen.maxCoeff();
      const Row powers = (seen - maximum).exp();
      p.row(i).segment(keys.begin, keys.size()) = powers / powers.sum();
      log_sums(0, i) = maximum + std::log(powers.sum());
    }
  }

  Index kv_head;
  Array q;         ///< [length, d]
  Array k;         ///< [keys, d]
  Array v;         ///< [keys, d]
  Array p;         ///< [length, keys]
  Array log_sums;  ///< [1, length]
};

/// [tokens, this slice's vocabulary]
Array slice_logits(const HeadSlice& slice) {
  return product(load(slice.x), load(slice.weight).transpose());
}

}  // namespace

void ReferenceBackend::attention(const Attention& attention) {
  const Index length = attention.length;
  const Tensor log_sums = attention.log_sums.elements({0, attention.log_sums.size()});
  for (Index sequence = 0; sequence * length < attention.qkv.rows; ++sequence) {
    for (Index h = 0; h < attention.heads; ++h) {
      const AttentionHead head(attention, sequence, h);
      store(columns(rows(attention.out, sequence, length), h, attention.head_dim),
            product(head.p, head.v));
      store(columns(log_sums, sequence * attention.heads + h, length), head.log_sums);
    }
  }
}

void ReferenceBackend::attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) {
  const Index length = attention.length;
  const Index d = attention.head_dim;
  for (Index sequence = 0; sequence * length < attention.qkv.rows; ++sequence) {
    const Tensor dkeys_values =
        used_keys_values(dqkv, attention.keys_values_gradient, attention, sequence);
    Array gradient = Array::Zero(dkeys_values.rows, dkeys_values.cols);
    for (Index h = 0; h < attention.heads; ++h) {
      const AttentionHead head(attention, sequence, h);
      auto dk = gradient.middleCols(head.kv_head * d, d);
      auto dv = gradient.middleCols((attention.kv_heads + head.kv_head) * d, d);

      const Array dy = load(columns(rows(dout, sequence, length), h, d));
      const Array dp = product(dy, head.v.transpose());
      const Column mean_dp = (head.p * dp).rowwise().sum();
      const Array dscores = head.p * (dp.colwise() - mean_dp) / std::sqrt(d);
      store(columns(rows(dqkv, sequence, length), h, d), product(dscores, head.k));
      dk += product(dscores.transpose(), head.q);
      dv += product(head.p.transpose(), dy);
    }
    store(dkeys_values, gradient);
  }
}

void ReferenceBackend::head_statistics(Tensor statistics, const HeadSlice& slice) {
  const Array all_logits = slice_logits(slice);
  Array result(all_logits.rows(), 3);
  for (Index t = 0; t < result.rows(); ++t) {
    const Row logits = all_logits.row(t);
    const Index label = integer(slice.labels, t);
    const double maximum = slice.vocabulary.empty() ? -HUGE_VAL : logits.maxCoeff();
    result(t, 0) = maximum;
    result(t, 1) = Row((logits - maximum).exp()).sum();
    result(t, 2) = slice.vocabulary.contains(label) ? logits(label - slice.vocabulary.begin) : 0;
  }
  store(statistics, result);
}

void ReferenceBackend::cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                                     float z_loss) {
  const Array by_token = load(statistics).transpose();  // [3 tokens, slices]
  Array result(1, labels.size());
  for (Index t = 0; t < labels.size(); ++t) {
    const Row maxima = by_token.row(3 * t);
    const Row sums = by_token.row(3 * t + 1);
    const Row label_logits = by_token.row(3 * t + 2);
    const double maximum = maxima.maxCoeff();
    const double log_sum = maximum + std::log(Row(sums * (maxima - maximum).exp()).sum());
    result(0, t) = log_sum;
    if (integer(labels, t) < 0) continue;
    *loss.as<double>() += log_sum - label_logits.sum() + z_loss * log_sum * log_sum;
  }
  store(log_sums, result);
}

void ReferenceBackend::head_backward(Tensor dx, Tensor dweight, Write write_dweight,
                                     const HeadSlice& slice, Tensor log_sums, float z_loss) {
  const Array logits = slice_logits(slice);
  const Row log_sum = load(log_sums);
  Array dlogits = Array::Zero(logits.rows(), logits.cols());
  for (Index t = 0; t < logits.rows(); ++t) {
    const Index label = integer(slice.labels, t);
    if (label < 0) continue;
    const Row softmax = (logits.row(t) - log_sum(t)).exp();
    dlogits.row(t) = (1 + 2 * log_sum(t) * z_loss) * softmax;
    if (slice.vocabulary.contains(label)) dlogits(t, label - slice.vocabulary.begin) -= 1;
  }
  store(dx, product(dlogits, load(slice.weight)));
  store(dweight, product(dlogits.transpose(), load(slice.x)), write_dweight);
}

}  // namespace anygrid
