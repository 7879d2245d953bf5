#include "estimate.hpp"

namespace anygrid {

SampleEstimate estimate_samples(const std::vector<TextFile>& files, std::optional<Index> most_rows,
                                const TokenizerTables& tables, const ExampleRules& rules,
                                const PackingRules& packing, ExampleCounts& counts) {
  constexpr Index kTrialTokens = 1 << 20;
  const Index total = total_bytes(files);
  DocumentReader reader(files, {0, total}, std::nullopt);
  Encoder encoder(tables, kTrialTokens);
  SampleEstimate estimate;
  Packer packer(packing, counts, [&](auto /*sample*/) { ++estimate.samples; });
  std::vector<std::int32_t> tokens;
  Index rows = 0;
  for (Index tried = 0; rows != most_rows; tried += std::ssize(tokens) + 1) {
    estimate.is_exact = tried < kTrialTokens;
    const auto found = estimate.is_exact ? reader.next() : DocumentReader::Found::end;
    if (found == DocumentReader::Found::end) break;
    tokens.clear();
    if (found != DocumentReader::Found::document) continue;
    const std::optional<Example> example = read_example(reader, rules);
    if (!example) continue;
    encode_example(*example, encoder, tables, rules, tokens);
    packer.add(tokens);
    ++rows;
  }
  packer.flush();
  if (estimate.is_exact) return estimate;
  double share = std::max<double>(reader.bytes_done(), 1) / static_cast<double>(total);
  if (most_rows)
    share = std::max(share, static_cast<double>(rows) / static_cast<double>(*most_rows));
  // On average, the trial's last sample is half empty.
  estimate.samples = std::max(estimate.samples - (packing.packs ? 0.5 : 0), 0.5) / share;
  return estimate;
}

}  // namespace anygrid
