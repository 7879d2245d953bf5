#include "inputs.hpp"

namespace anygrid {

Index sums_per_pass(const RunPlan& plan) {
  return plan.config().loss.z_loss != 0 ? 2 : 1;
}

InputBuffers allocate_inputs(Arena& arena, const RunPlan& plan, GridPoint point) {
  const ModelSetup setup = plan.model_setup(point);
  const Index pairs = setup.zigzag.own_pairs().size();
  const Index passes = plan.batch().rounds() * pairs;
  return {.samples = arena.take(Use::scratch, DType::i32, setup.document_masking ? 3 : 2,
                                passes * setup.tokens),
          .positions = arena.take(Use::scratch, DType::i32, pairs, setup.tokens),
          .losses = arena.take(Use::scratch, DType::f64, 1, sums_per_pass(plan) * passes)};
}

Inputs::Inputs(const RunPlan& plan, GridPoint point, const InputBuffers& buffers, Backend& backend)
    : step_batch_(plan.batch()),
      batch_(step_batch_),
      zigzag_(plan.zigzag(point)),
      replica_(point.dp / plan.cp()),
      sums_(sums_per_pass(plan)),
      reads_samples_(point.pp == 0 || point.pp == plan.grid().pp - 1 ||
                     buffers.samples.rows > document_starts ||
                     plan.config().model.experts.count > 0),  // They leave out the padding.
      buffers_(buffers),
      backend_(backend),
      sample_(buffers.samples.rows * zigzag_.length),
      host_samples_(buffers.samples.size()),
      padding_(batch_.rounds() * batch_.micro_batch_size),
      host_losses_(buffers.losses.size()),
      pairs_(buffers.positions.rows) {
  std::vector<std::int32_t> positions;
  for (Index pair = zigzag_.own_pairs().begin; pair < zigzag_.own_pairs().end; ++pair) {
    const auto [early, late] = zigzag_.parts_of(pair);
    for (Index token = 0; token < buffers.positions.cols; ++token) {
      const Index at = token % zigzag_.tokens_of(pair);
      positions.push_back(static_cast<std::int32_t>(
          at < early.size() ? early.begin + at : late.begin + at - early.size()));
    }
  }
  backend.upload(buffers.positions.matrix(1, buffers.positions.size()), view_of(positions));
}

Index Inputs::keep_own_parts(Index round, Index sequence) {
  Index unmasked = 0;
  for (Index local = 0; local < std::ssize(pairs_); ++local) {
    const Index pair = zigzag_.own_pairs().begin + local;
    Index at = sequence * zigzag_.tokens_of(pair);
    for (const Range part : zigzag_.parts_of(pair)) {
      for (Index row = 0; row < buffers_.samples.rows; ++row) {
        const auto values =
            std::span(sample_).subspan(row * zigzag_.length + part.begin, part.size());
        std::ranges::copy(values, host_samples_.begin() + at +
                                      first_of(static_cast<Row>(row), pass_of(round, local)));
        if (row == labels) unmasked += part.size() - std::ranges::count(values, kMaskedLabel);
      }
      at += part.size();
    }
  }
  return unmasked;
}

Index Inputs::load(Index samples, const SampleReader& read) {
  // Dealt in runs, a short batch of validation samples would leave the last replicas idle.
  batch_ = samples == step_batch_.samples
               ? step_batch_
               : Batch{samples, batch_.micro_batch_size, batch_.replicas};
  const auto in = [&](Row row) {
    return std::span(sample_).subspan(row * zigzag_.length,
                                      row < buffers_.samples.rows ? zigzag_.length : 0);
  };
  Index unmasked = 0;
  for (Index round = 0; reads_samples_ && round < batch_.rounds(); ++round) {
    const Range mine = batch_.samples_of(round, replica_);
    for (Index at = 0; at < mine.size(); ++at) {
      std::int32_t& padding = padding_[round * batch_.micro_batch_size + at] = 0;
      read(mine.begin + at, {in(tokens), in(labels), in(document_starts), &padding});
      unmasked += keep_own_parts(round, at);
    }
  }
  backend_.upload(buffers_.samples.matrix(1, buffers_.samples.size()), view_of(host_samples_));
  backend_.zero(buffers_.losses);
  return unmasked;
}

MicroBatch Inputs::pair_of(Index round, Index local_pair) const {
  const Index count = batch_.samples_of(round, replica_).size() *
                      zigzag_.tokens_of(zigzag_.own_pairs().begin + local_pair);
  if (count == 0) return {.round = round, .pair = local_pair};
  const Index pass = pass_of(round, local_pair);
  const auto row = [&](Row which) {
    return buffers_.samples.matrix(1, count, first_of(which, pass));
  };
  MicroBatch batch{
      .round = round,
      .tokens = row(tokens),
      .labels = row(labels),
      .positions = buffers_.positions.matrix(1, count, local_pair * buffers_.positions.cols),
      .loss = buffers_.losses.matrix(1, 1, sums_ * pass),
      .pair = local_pair,
      .padding = std::span(padding_).subspan(round * batch_.micro_batch_size)};
  if (sums_ > 1) batch.plain_loss = buffers_.losses.matrix(1, 1, sums_ * pass + 1);
  if (buffers_.samples.rows > document_starts) {
    batch.document_starts = row(document_starts);
    batch.host_document_starts =
        std::span(host_samples_).subspan(first_of(document_starts, pass), count);
  }
  return batch;
}

std::span<const MicroBatch> Inputs::micro_batch(Index round) const {
  for (Index local = 0; local < std::ssize(pairs_); ++local) pairs_[local] = pair_of(round, local);
  return pairs_;
}

void Inputs::report(std::span<double> losses) {
  backend_.download(view_of(host_losses_), buffers_.losses);
  const Range pairs = zigzag_.own_pairs();
  for (Index round = 0; round < batch_.rounds(); ++round) {
    if (batch_.samples_of(round, replica_).empty()) continue;
    const Index first = batch_.micro_batch_of(round, replica_) * zigzag_.pairs + pairs.begin;
    std::copy_n(&host_losses_[sums_ * pass_of(round, 0)], sums_ * pairs.size(),
                &losses[sums_ * first]);
  }
}

}  // namespace anygrid
