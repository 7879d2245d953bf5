// cuDNN's FlashAttention (Dao et al. 2022, arXiv:2205.14135) on whole sequences, or on one part of
// a sequence against the keys up to its end. A bias may mask the documents.
#include "aligned_places.hpp"
#include "document_bias.hpp"
#include "fused_attention.hpp"

namespace anygrid::cuda {
namespace {

/// Some whole sequences and KV heads, and their graph.
struct Piece {
  GraphShape shape;
  Range tokens;
  Range kv_heads;
};

std::vector<Piece> pieces_of(const Attention& attention, GraphPass pass, Pieces size) {
  const StepShape shape = shape_of(attention);
  const AttentionForm form = shape.document_masking ? AttentionForm::bias : AttentionForm::causal;
  FusedPiece most = FusedPiece::whole(shape);
  if (pass == GraphPass::backward)
    most = size == Pieces::small ? FusedPiece{1, 1} : FusedPiece::of(shape);
  std::vector<Piece> pieces;
  for (Index token = 0; token < shape.tokens; token += most.sequences * shape.length) {
    for (Index head = 0; head < shape.kv_heads; head += most.kv_heads) {
      const Range tokens{token, std::min(token + most.sequences * shape.length, shape.tokens)};
      const Range kv_heads{head, std::min(head + most.kv_heads, shape.kv_heads)};
      pieces.push_back(
          {GraphShape::of(attention, form, pass, tokens.size() / shape.length, kv_heads.size()),
           tokens, kv_heads});
    }
  }
  return pieces;
}

class DenseAttention final : public FusedAttention {
 public:
  DenseAttention(const Cudnn& cudnn, Pieces size) : cudnn_(cudnn), size_(size) {}

  void prepare(const Attention& attention) override {
    if (!attention.document_starts.empty() && attention.keys_values.empty())
      bias_.reserve(attention.qkv.rows, attention.length);
  }

  void forward(const Attention& attention) override {
    AlignedPlaces places(cudnn_.queue);
    const Attention placed = places.for_forward(attention);
    run(GraphPass::forward, placed, {}, {});
    copy(cudnn_.queue, attention.out, placed.out);
    copy(cudnn_.queue, attention.log_sums, placed.log_sums);
  }

  void backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    AlignedPlaces places(cudnn_.queue);
    Attention placed = places.for_backward(attention);
    placed.keys_values_gradient = places.for_output(attention.keys_values_gradient);
    const Tensor placed_dqkv = places.for_output(dqkv);
    run(GraphPass::backward, placed, placed_dqkv, places.for_input(dout));
    const Range written{0, attention.keys_values.empty() ? dqkv.cols : dout.cols};
    copy(cudnn_.queue, dqkv.col_range(written), placed_dqkv.col_range(written));
    copy(cudnn_.queue, attention.keys_values_gradient, placed.keys_values_gradient);
  }

 private:
  Tensor bias_for(const Attention& attention, Scratch& scratch) {
    if (attention.document_starts.empty()) return {};
    if (attention.keys_values.empty()) return bias_.update(attention);
    const Tensor bias = scratch.take(DType::bf16, attention.length, used_keys(attention));
    write_whole_mask(cudnn_.queue, bias, attention);
    return bias;
  }

  void run(GraphPass pass, const Attention& attention, Tensor dqkv, Tensor dout) {
    Scratch scratch(cudnn_.queue);
    const Tensor bias = bias_for(attention, scratch);
    for (const auto& [shape, tokens, kv_heads] : pieces_of(attention, pass, size_)) {
      const Attention part = tokens_of(attention, tokens);
      const Range heads = kv_heads.scaled(attention.heads / attention.kv_heads);
      const Range head_cols = heads.scaled(attention.head_dim);
      const Range kv_cols = kv_heads.scaled(attention.head_dim);
      GraphTensors tensors{.inputs = Qkv::inputs(part).col_ranges(head_cols, kv_cols),
                           .out = part.out.col_range(head_cols),
                           .log_sums = part.log_sums.elements(heads.scaled(attention.length))};
      if (!bias.empty()) tensors.bias = bias.row_range(tokens);
      if (pass == GraphPass::backward) {
        tensors.gradients =
            Qkv::gradients(dqkv.row_range(tokens), part).col_ranges(head_cols, kv_cols);
        tensors.dout = dout.row_range(tokens).col_range(head_cols);
      }
      cudnn_.graphs.run(shape, tensors);
    }
  }

  Cudnn cudnn_;
  Pieces size_;
  DocumentBias bias_{cudnn_.queue};
};

}  // namespace

std::unique_ptr<FusedAttention> make_dense_attention(const Cudnn& cudnn, Pieces pieces) {
  return std::make_unique<DenseAttention>(cudnn, pieces);
}

std::vector<GraphShape> dense_graphs(const Attention& attention, Pieces pieces) {
  std::vector<GraphShape> shapes;
  for (const GraphPass pass : {GraphPass::forward, GraphPass::backward}) {
    for (const Piece& piece : pieces_of(attention, pass, pieces)) shapes.push_back(piece.shape);
  }
  return shapes;
}

}  // namespace anygrid::cuda
