#include "sdpa.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "anygrid/core/bfloat16.hpp"
#include "stand_in.hpp"

namespace stand_in {
namespace {

using cudnn_frontend::DataType_t;
using cudnn_frontend::graph::Tensor;

/// One head of one batch entry: [length, width], row by row.
using Head = std::vector<float>;

/// One sequence, or one document of a ragged graph.
class Entry {
 public:
  Entry(const SdpaCall& call, Index number)
      : call_(call),
        options_(call.options),
        number_(number),
        length_(options_.has_padding ? at<std::int32_t>(options_.query_lengths)[number]
                                     : call.tensors[kQ]->dim[2]),
        keys_(options_.has_padding ? at<std::int32_t>(options_.key_lengths)[number]
                                   : call.tensors[kK]->dim[2]),
        width_(call.tensors[kQ]->dim[3]),
        group_(call.tensors[kQ]->dim[1] / call.tensors[kK]->dim[1]),
        left_bound_(has_fault("cudnn-drops-tiles") && options_.left_bound == 0
                        ? 128
                        : options_.left_bound) {
    require(length_ >= 0 && length_ <= call.tensors[kQ]->dim[2], "a length fits its dimension");
    require(keys_ >= length_ && keys_ <= call.tensors[kK]->dim[2], "so does that of the keys");
  }

  Index length() const { return length_; }
  Index keys() const { return keys_; }

  void forward(Index kv_head) const {
    const Head k = read(kK, kv_head);
    const Head v = read(kV, kv_head);
    for (Index head = kv_head * group_; head < (kv_head + 1) * group_; ++head) {
      const Head q = read(kQ, head);
      Head out(q.size());
      Head stats(length_);
      std::vector<double> weights(keys_);
      for (Index query = 0; query < length_; ++query) {
        double sum = 0;
        for (Index key = first_key(query); key < end_key(query); ++key) {
          weights[key] = std::exp(double{score(q, query, k, key)});
          sum += weights[key];
        }
        for (Index key = first_key(query); key < end_key(query); ++key) {
          add_row(out, query, static_cast<float>(weights[key] / sum), v, key);
        }
        stats[query] = static_cast<float>(std::log(sum));
      }
      write(kOut, head, out);
      write(kStats, head, stats);
    }
  }

  void backward(Index kv_head) const {
    const Head k = read(kK, kv_head);
    const Head v = read(kV, kv_head);
    Head dk(k.size());
    Head dv(v.size());
    for (Index head = kv_head * group_; head < (kv_head + 1) * group_; ++head) {
      const Head q = read(kQ, head);
      const Head out = read(kOut, head);
      const Head dout = read(kDout, head);
      const Head stats = read(kStats, head);
      Head dq(q.size());
      for (Index query = 0; query < length_; ++query) {
        const float mean = dot(dout, query, out, query);
        for (Index key = first_key(query); key < end_key(query); ++key) {
          const float weight = std::exp(score(q, query, k, key) - stats[query]);
          const float dscore = weight * (dot(dout, query, v, key) - mean) * options_.scale;
          add_row(dv, key, weight, dout, query);
          add_row(dk, key, dscore, q, query);
          add_row(dq, query, dscore, k, key);
        }
      }
      if (!options_.is_deterministic) jitter(dq);
      write(kDq, head, dq);
    }
    write(kDk, kv_head, dk);
    write(kDv, kv_head, dv);
  }

 private:
  template <typename T>
  T* at(const Tensor& tensor) const {
    return static_cast<T*>(call_.addresses.at(tensor->uid));
  }

  Index rows_of(SdpaRole role) const {
    return role == kK || role == kV || role == kDk || role == kDv ? keys_ : length_;
  }

  /// Calls action(element of the head, its place in the tensor).
  template <typename T, typename Action>
  void for_each_element(SdpaRole role, Index head, const Action& action) const {
    const Tensor& tensor = call_.tensors[role];
    const Index start =
        tensor->offsets ? at<std::int64_t>(tensor->offsets)[number_] : number_ * tensor->stride[0];
    T* const first = at<T>(tensor) + start + head * tensor->stride[1];
    const Index width = tensor->dim[3];
    require_device(first, ((rows_of(role) - 1) * tensor->stride[2] + width) * sizeof(T),
                   width > 1 ? 16 : sizeof(T));
    for (Index i = 0; i < rows_of(role) * width; ++i)
      action(i, first[i / width * tensor->stride[2] + i % width]);
  }

  Head read(SdpaRole role, Index head) const {
    const Tensor& tensor = call_.tensors[role];
    Head values(rows_of(role) * tensor->dim[3]);
    if (tensor->type == DataType_t::FLOAT) {
      for_each_element<float>(role, head, [&](Index i, float value) { values[i] = value; });
    } else {
      for_each_element<std::uint16_t>(role, head, [&](Index i, std::uint16_t bits) {
        values[i] = anygrid::from_bfloat16(bits);
      });
    }
    return values;
  }

  void write(SdpaRole role, Index head, const Head& values) const {
    const Tensor& tensor = call_.tensors[role];
    if (tensor->type == DataType_t::FLOAT) {
      for_each_element<float>(role, head, [&](Index i, float& value) { value = values[i]; });
    } else {
      for_each_element<std::uint16_t>(role, head, [&](Index i, std::uint16_t& bits) {
        bits = anygrid::to_bfloat16(values[i]);
      });
    }
  }

  Index diagonal(Index query) const {
    return options_.is_bottom_right ? query + keys_ - length_ : query;
  }

  /// The left bound masks a key unless key + bound > the diagonal's.
  Index first_key(Index query) const {
    return left_bound_ > 0 ? std::max<Index>(0, diagonal(query) - left_bound_ + 1) : 0;
  }

  Index end_key(Index query) const {
    return options_.is_causal || options_.is_bottom_right ? diagonal(query) + 1 : keys_;
  }

  float score(const Head& q, Index query, const Head& k, Index key) const {
    const float scaled = options_.scale * dot(q, query, k, key);
    if (bias_ == nullptr) return scaled;
    return scaled + anygrid::from_bfloat16(bias_[query * options_.bias->stride[2] + key]);
  }

  float dot(const Head& a, Index a_row, const Head& b, Index b_row) const {
    float sum = 0;
    for (Index i = 0; i < width_; ++i) sum += a[a_row * width_ + i] * b[b_row * width_ + i];
    return sum;
  }

  void add_row(Head& to, Index to_row, float factor, const Head& from, Index from_row) const {
    for (Index i = 0; i < width_; ++i)
      to[to_row * width_ + i] += factor * from[from_row * width_ + i];
  }

  /// The real kernel adds with atomics, in whatever order its blocks come.
  static void jitter(Head& values) {
    static std::minstd_rand random{std::random_device{}()};
    std::uniform_real_distribution<float> error(-1e-4F, 1e-4F);
    for (float& value : values) value *= 1 + error(random);
  }

  const SdpaCall& call_;
  const cudnn_frontend::graph::SDPA_backward_attributes& options_;
  Index number_;
  Index length_;
  Index keys_;
  Index width_;
  Index group_;
  Index left_bound_;
  const std::uint16_t* bias_ =
      options_.bias ? at<std::uint16_t>(options_.bias) + number_ * options_.bias->stride[0]
                    : nullptr;
};

}  // namespace

void run_sdpa(const SdpaCall& call) {
  const bool is_backward = call.tensors.size() > kDout;
  Index queries = 0;
  Index keys = 0;
  for (Index number = 0; number < call.tensors[kQ]->dim[0]; ++number) {
    const Entry entry(call, number);
    queries += entry.length();
    keys += entry.keys();
    for (Index kv_head = 0; entry.length() > 0 && kv_head < call.tensors[kK]->dim[1]; ++kv_head) {
      if (is_backward) {
        entry.backward(kv_head);
      } else {
        entry.forward(kv_head);
      }
    }
  }
  require(!is_backward || !call.options.has_padding ||
              (queries <= call.options.total_queries && keys <= call.options.total_keys),
          "ragged documents have no more tokens than was declared");
}

Index& loaded_graphs() {
  static Index count = 0;
  return count;
}

}  // namespace stand_in
