#include "threads.hpp"

namespace anygrid::cpu {
namespace {

/// Calls use(at, sigmoid(x)) along an array.
template <typename Use>
void for_sigmoids(const float* x, Index count, Use use) {
  const auto argument = [=](auto at) { return -max(splat(-87.0F), at.get(x)); };
  const auto finish = [=](auto at, Floats power) { use(at, 1.0F / (1.0F + power)); };
  for_exponentials(count / kLanes, kLanes, argument, finish);
  const Ragged rest{count / kLanes * kLanes, count % kLanes};
  if (rest.count > 0) finish(rest, exp(argument(rest)));
}

}  // namespace

void zero(const Team& team, Tensor out) {
  for_runs(team, out, [&](Index row, Range cols) {
    std::memset(out.row<std::byte>(row * size_of(out.dtype)) + cols.begin * size_of(out.dtype), 0,
                cols.size() * size_of(out.dtype));
  });
}

void copy(const Team& team, Tensor out, Tensor in) {
  for_runs(team, out, [&](Index row, Range cols) {
    const Tensor from = in.row_range({row, row + 1}).col_range(cols);
    std::memmove(out.row_range({row, row + 1}).col_range(cols).data, from.data, from.bytes());
  });
}

void add(const Team& team, Tensor out, Tensor a, Tensor b) {
  for_runs(team, out, [&](Index row, Range cols) {
    float* sum = out.row<float>(row);
    const float* left = a.row<float>(row);
    const float* right = b.row<float>(row);
    for_vectors(cols, [=](auto at) { at.set(sum, at.get(left) + at.get(right)); });
  });
}

void fold(const Team& team, Tensor out, Tensor terms, Write write) {
  // The sums of one run stay in the nearest cache while the terms stream past. `out` is written
  // last, so it may be one of them.
  constexpr Index kRun = 512;
  for_ranges(team, out.cols, 64, terms.size(), [&](Range cols) {
    float sums[kRun];
    for (Index first = cols.begin; first < cols.end; first += kRun) {
      const Range run{0, std::min(kRun, cols.end - first)};
      float* result = out.as<float>() + first;
      const float* so_far = write == Write::add ? result : nullptr;
      if (terms.rows == 0 && so_far == nullptr) std::memset(result, 0, run.size() * sizeof(float));
      for (Index row = 0; row < terms.rows; ++row, so_far = sums) {
        const float* term = terms.row<float>(row) + first;
        float* to = row + 1 == terms.rows ? result : sums;
        for_vectors(run, [=](auto at) {
          at.set(to, (so_far != nullptr ? at.get(so_far) : Floats{}) + at.get(term));
        });
      }
    }
  });
}

void add_bias(const Team& team, Tensor x, Tensor bias) {
  bias.stride = 0;
  add(team, x, x, bias);
}

void embed(const Team& team, Tensor out, Tensor table, Tensor tokens, Range vocabulary) {
  for_rows(team, out, [&](Index row) {
    const Index token = tokens.as<std::int32_t>()[row];
    if (vocabulary.contains(token))
      copy_floats(out.row<float>(row), table.row<float>(token - vocabulary.begin), out.cols);
    else
      std::memset(out.row<float>(row), 0, out.cols * sizeof(float));
  });
}

void embed_backward(const Team& team, Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                    Index skipped_token) {
  // Threads take columns, since a token may come twice.
  for_ranges(team, dy.cols, 32, dy.size(), [&](Range cols) {
    for (Index row = 0; row < dy.rows; ++row) {
      const Index token = tokens.as<std::int32_t>()[row];
      if (!vocabulary.contains(token) || token == skipped_token) continue;
      float* sum = dtable.row<float>(token - vocabulary.begin);
      const float* term = dy.row<float>(row);
      for_vectors(cols, [=](auto at) { at.set(sum, at.get(sum) + at.get(term)); });
    }
  });
}

void rope(const Team& team, Tensor x, Tensor positions, Tensor angles, bool inverse) {
  const Index half = angles.cols / 2;
  const float direction = inverse ? -1 : 1;
  for_rows(team, x, [&](Index row) {
    const float* cosines = angles.row<float>(positions.as<std::int32_t>()[row]);
    for (Index head = 0; head < x.cols; head += angles.cols) {
      float* first = x.row<float>(row) + head;
      float* second = first + half;
      for_vectors({0, half}, [=](auto at) {
        const Floats cosine = at.get(cosines);
        const Floats sine = direction * at.get(cosines + half);
        const Floats a = at.get(first);
        const Floats b = at.get(second);
        at.set(first, fma(-b, sine, a * cosine));
        at.set(second, fma(a, sine, b * cosine));
      });
    }
  });
}

void swiglu(const Team& team, Tensor out, Tensor gate_up) {
  for_rows(team, gate_up, [&](Index row) {
    float* result = out.row<float>(row);
    const float* gates = gate_up.row<float>(row);
    const float* ups = gates + out.cols;
    for_sigmoids(gates, out.cols,
                 [=](auto at, Floats open) { at.set(result, at.get(gates) * at.get(ups) * open); });
  });
}

void swiglu_backward(const Team& team, Tensor gate_up, Tensor dout) {
  for_rows(team, gate_up, [&](Index row) {
    const float* dy = dout.row<float>(row);
    float* gates = gate_up.row<float>(row);
    float* ups = gates + dout.cols;
    for_sigmoids(gates, dout.cols, [=](auto at, Floats open) {
      const Floats gate = at.get(gates);

      const Floats passed = at.get(dy) * open;
      at.set(gates, passed * at.get(ups) * fma(gate, 1.0F - open, splat(1)));
      at.set(ups, passed * gate);
    });
  });
}

}  // namespace anygrid::cpu
