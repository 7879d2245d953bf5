#include "../cuda_sizes.hpp"
#include "document_bias.hpp"
#include "launch.cuh"
#include "transfers.hpp"

namespace anygrid::cuda {
namespace {

/// Finite, since a row's first tiles may be wholly masked, and infinity - infinity is NaN.
constexpr float kHidden = -30000;

__global__ void move_starts_kernel(Matrix<Bf16> bias, const std::int32_t* old_starts,
                                   const std::int32_t* starts, Team team) {
  const Index row = team.number();
  if (row >= bias.rows || old_starts[row] == starts[row]) return;
  const Index start = starts[row];
  const Index first = std::min<Index>(start, old_starts[row]);
  const Index end = std::max<Index>(start, old_starts[row]);
  for (Index col = first - first % kPack + team.first_col(); col < end; col += team.step()) {
    bias.fill(row, col, [&](int i) { return col + i < start ? kHidden : 0.0F; });
  }
}

/// Column 0 is the key at `first_key`, and the last column the last query's own.
__global__ void whole_mask_kernel(Matrix<Bf16> bias, const std::int32_t* starts, Index first_key,
                                  Index window) {
  const Cell at = my_cell(bias.cols);
  if (at.row >= bias.rows) return;
  const Index end = bias.cols - bias.rows + at.row + 1;
  const Range seen{std::max<Index>(starts[at.row] - first_key, end - window), end};
  bias.fill(at.row, at.col, [&](int i) { return seen.contains(at.col + i) ? 0.0F : kHidden; });
}

}  // namespace

void write_whole_mask(const Queue& queue, Tensor bias, const Attention& attention) {
  launch(queue, whole_mask_kernel, blocks_for_packs(bias.rows, bias.cols), matrix_of<Bf16>(bias),
         attention.document_starts.as<std::int32_t>(), attention.first_key,
         attention.window > 0 ? attention.window : bias.cols);
}

void DocumentBias::reserve(Index tokens, Index length) {
  if (length == bias_.cols && tokens <= bias_.rows) return;
  const Index bytes = bias_bytes({.tokens = tokens, .length = length});
  bias_ = {};
  memory_.reset();
  memory_ = require_device(bytes, "the bias that masks documents");
  bias_ = {memory_.get(), DType::bf16, tokens, length, length};
  starts_ = {memory_.get() + bias_.bytes(), DType::i32, 1, tokens, tokens};
  zero(queue_, {memory_.get(), DType::byte, 1, bytes, bytes});  // No row hides anything.
}

Tensor DocumentBias::update(const Attention& attention) {
  const Index tokens = attention.qkv.rows;
  reserve(tokens, attention.length);
  const Tensor bias = bias_.first_rows(tokens);
  const Team team{std::min(kWarp, Team::for_row(bias.cols).size)};
  launch(queue_, move_starts_kernel, team.blocks_for(tokens), matrix_of<Bf16>(bias),
         starts_.as<std::int32_t>(), attention.document_starts.as<std::int32_t>(), team);
  copy(queue_, starts_.elements({0, tokens}), attention.document_starts);
  return bias;
}

}  // namespace anygrid::cuda
