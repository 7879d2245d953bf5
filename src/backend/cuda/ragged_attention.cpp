// cuDNN's attention on packed documents of any lengths, also known as THD or varlen.
#include <array>
#include <cstring>
#include <set>
#include <span>

#include "aligned_places.hpp"
#include "fused_attention.hpp"

namespace anygrid::cuda {
namespace {

using Batches = std::span<const Index>;

/// A graph takes a fixed number of documents, and compiles for a second. So there are a few such
/// numbers: spare entries have no tokens, and more documents take several calls.
Batches batches_for(Pieces pieces) {
  static constexpr std::array<Index, 4> kLarge = {16, 32, 64, 128};
  static constexpr std::array<Index, 1> kSmall = {4};
  return pieces == Pieces::large ? Batches(kLarge) : Batches(kSmall);
}

GraphShape graph_for(const Attention& attention, GraphPass pass, Index batch) {
  return GraphShape::of(attention, AttentionForm::ragged, pass, batch, attention.kv_heads);
}

/// Where a document's queries and its keys begin, in rows.
struct Bound {
  Index query = 0;
  Index key = 0;
};

/// Each document's, and then the ends. The first may have keys from before the first query.
std::vector<Bound> document_bounds(const Attention& attention) {
  const Index earlier_keys = attention.query_offset - attention.first_key;
  std::vector<Bound> bounds = {{attention.qkv.rows, earlier_keys + attention.qkv.rows}};
  while (bounds.back().query > 0) {
    const Index last = bounds.back().query - 1;
    const Index position = attention.query_offset + last % attention.length;
    const Index start = attention.host_document_starts[last];
    ensure(start >= 0 && start <= position, "a document starts at or before its tokens");
    const Index first = last - position + start;
    bounds.push_back({std::max<Index>(0, first), std::max<Index>(0, earlier_keys + first)});
  }
  std::ranges::reverse(bounds);
  return bounds;
}

class RaggedAttention final : public FusedAttention {
 public:
  RaggedAttention(const Cudnn& cudnn, Pieces pieces)
      : cudnn_(cudnn), batches_(batches_for(pieces)) {}

  void forward(const Attention& attention) override {
    for_each_call(attention, GraphPass::forward, [&](const Call& call, Scratch& /*scratch*/) {
      const Attention part = call.part_of(attention);
      AlignedPlaces places(cudnn_.queue);
      const Attention placed = places.for_forward(part);
      cudnn_.graphs.run(call.shape, {.inputs = Qkv::inputs(placed),
                                     .out = placed.out,
                                     .log_sums = placed.log_sums,
                                     .documents = call.documents});
      copy(cudnn_.queue, part.out, placed.out);
      copy(cudnn_.queue, part.log_sums, placed.log_sums);
    });
  }

  void backward(Tensor dqkv, Tensor dout, const Attention& attention) override {
    zero(cudnn_.queue, attention.keys_values_gradient);  // For the keys of earlier documents.
    for_each_call(attention, GraphPass::backward, [&](const Call& call, Scratch& scratch) {
      const Attention part = call.part_of(attention);
      const Qkv wanted = Qkv::gradients(dqkv.row_range(call.tokens), part);
      Qkv apart = wanted;
      for (Tensor* gradient : {&apart.q, &apart.k, &apart.v}) {
        *gradient = scratch.take(gradient->dtype, gradient->rows, gradient->cols);
        zero(cudnn_.queue, *gradient);  // As TransformerEngine does before this graph.
      }
      AlignedPlaces places(cudnn_.queue);
      const Attention placed = places.for_backward(part);
      cudnn_.graphs.run(call.shape, {.inputs = Qkv::inputs(placed),
                                     .out = placed.out,
                                     .log_sums = placed.log_sums,
                                     .gradients = apart,
                                     .dout = places.for_input(dout.row_range(call.tokens)),
                                     .documents = call.documents});
      copy(cudnn_.queue, wanted.q, apart.q);
      copy(cudnn_.queue, wanted.k, apart.k);
      copy(cudnn_.queue, wanted.v, apart.v);
    });
  }

 private:
  /// One run of a graph, on consecutive documents.
  struct Call {
    Attention part_of(const Attention& whole) const {
      return with_key_rows(tokens_of(whole, tokens), keys);
    }

    GraphShape shape;
    Range tokens;
    Range keys;
    DocumentTable documents;
  };

  /// A graph's first run loads its kernels, which a pipeline allows only in its first step. So the
  /// first attention of each shape is computed once with every graph that later ones may need.
  template <typename Action>
  void for_each_call(const Attention& attention, GraphPass pass, const Action& action) {
    if (!loaded_.insert(graph_for(attention, pass, 0)).second)
      return for_each_call(attention, pass, batches_, action);
    for (const Index& batch : batches_) for_each_call(attention, pass, {&batch, 1}, action);
  }

  template <typename Action>
  void for_each_call(const Attention& attention, GraphPass pass, Batches batches,
                     const Action& action) {
    const std::vector<Bound> all = document_bounds(attention);
    for (std::span<const Bound> rest = all; rest.size() > 1;) {
      const Index documents = std::min(std::ssize(rest) - 1, batches.back());
      const GraphShape shape =
          graph_for(attention, pass, *std::ranges::lower_bound(batches, documents));
      Scratch scratch(cudnn_.queue);
      const DocumentTable table = upload_table(scratch, shape, rest.first(documents + 1));
      const Bound end = rest[documents];
      action(Call{shape, {rest[0].query, end.query}, {rest[0].key, end.key}, table}, scratch);
      rest = rest.subspan(documents);
    }
  }

  /// Offsets count from the first of these documents.
  DocumentTable upload_table(Scratch& scratch, const GraphShape& shape,
                             std::span<const Bound> bounds) {
    using Side = Index Bound::*;
    const auto start = [&](Side side, Index entry) {
      return bounds[std::min(entry, std::ssize(bounds) - 1)].*side - bounds[0].*side;
    };
    const std::array<std::pair<Side, Index>, 5> strides = {{{&Bound::query, shape.qkv_stride},
                                                            {&Bound::key, shape.kv_stride},
                                                            {&Bound::query, shape.out_stride},
                                                            {&Bound::key, shape.dkv_stride()},
                                                            {&Bound::query, shape.heads}}};
    // A row for each stride, and then two that hold the lengths, so that all is one upload.
    const Tensor table =
        scratch.take(DType::u64, std::ssize(strides) + 2, round_up(shape.batch + 1, 2));
    std::vector<std::uint64_t> values;
    for (const auto& [side, stride] : strides) {
      for (Index entry = 0; entry < table.cols; ++entry)
        values.push_back(start(side, entry) * stride);
    }
    std::vector<std::int32_t> lengths(shape.batch);
    for (const Side side : {&Bound::query, &Bound::key}) {
      for (Index entry = 0; entry < shape.batch; ++entry)
        lengths[entry] = static_cast<std::int32_t>(start(side, entry + 1) - start(side, entry));
      values.resize(values.size() + table.cols);
      std::memcpy(&values.end()[-table.cols], lengths.data(), view_of(lengths).bytes());
    }
    cudnn_.uploader.upload(table, view_of(values));
    const auto row = [&](Index number) { return table.row_range({number, number + 1}); };
    return {row(5), row(6), row(0), row(1), row(2), row(3), row(4)};
  }

  Cudnn cudnn_;
  Batches batches_;
  std::set<GraphShape> loaded_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_ragged_attention(const Cudnn& cudnn, Pieces pieces) {
  return std::make_unique<RaggedAttention>(cudnn, pieces);
}

std::vector<GraphShape> ragged_graphs(const Attention& attention, Pieces pieces) {
  std::vector<GraphShape> shapes;
  for (const GraphPass pass : {GraphPass::backward, GraphPass::forward}) {
    for (const Index batch : batches_for(pieces))
      shapes.push_back(graph_for(attention, pass, batch));
  }
  return shapes;
}

}  // namespace anygrid::cuda
