#include "corpus.hpp"

#include <array>
#include <ranges>
#include <utility>

#include "data/examples/marked_tokens.hpp"
#include "data/token_files/index_check.hpp"

namespace anygrid {
namespace {

// These decide the fingerprints that checkpoints hold, so they can never change.
constexpr Index kWindowTokens = 4096;
constexpr Index kWholeUpToWindows = 8192;
constexpr Index kSampledWindows = 1024;

/// The last entry that is not above `value`.
Index entry_holding(const std::vector<Index>& starts, Index value) {
  return std::ranges::upper_bound(starts, value) - starts.begin() - 1;
}

template <typename Token>
void decode_tokens(const TokenFile& file, const char* data, Index first, const SampleRules& rules,
                   std::span<std::int32_t> out) {
  const int marks = rules.has_examples ? marked::kBits : 0;
  for (Index i = 0; i < std::ssize(out); ++i) {
    const Index offset = file.facts.header + (first + i) * file.facts.width;
    std::array<char, sizeof(Token)> bytes{};
    std::copy_n(data + offset, bytes.size(), bytes.begin());
    if (file.facts.is_big_endian) std::ranges::reverse(bytes);
    const auto token = load<Token>(bytes.data());
    if (std::cmp_less(token, 0) || std::cmp_greater_equal(token >> marks, rules.vocabulary)) {
      throw InputError(
          "{} has the token {} at offset {} (byte {}), outside the vocabulary: vocab_size is {}. "
          "Use data from the model's tokenizer, or correct vocab_size.",
          file.path, token >> marks, first + i, offset, rules.vocabulary);
    }
    out[i] = static_cast<std::int32_t>(token);  // NOLINT(bugprone-signed-char-misuse)
  }
}

auto decoder_for(const TokenFile::Facts& facts) {
  if (facts.width == 8) {
    return facts.is_signed ? decode_tokens<std::int64_t> : decode_tokens<std::uint64_t>;
  }
  if (facts.width == 4) {
    return facts.is_signed ? decode_tokens<std::int32_t> : decode_tokens<std::uint32_t>;
  }
  if (facts.width == 2) {
    return facts.is_signed ? decode_tokens<std::int16_t> : decode_tokens<std::uint16_t>;
  }
  return facts.is_signed ? decode_tokens<std::int8_t> : decode_tokens<std::uint8_t>;
}

RunError unreadable(const std::string& path, Index offset) {
  return RunError("cannot read {} at offset {}: it has shrunk, or its disk has failed.", path,
                  offset);
}

/// The first document that ends after `token`.
Index document_holding(const TokenFile& file, const char* index, Index token) {
  const auto documents = std::views::iota(Index{0}, file.facts.documents);
  const auto end_of = [&](Index document) { return file.document_end(index, document); };
  return std::ranges::upper_bound(documents, token, {}, end_of) - documents.begin();
}

}  // namespace

Corpus::Corpus(std::vector<TokenFile> files, SampleRules rules, Index max_mapped_files)
    : files_(std::move(files)), rules_(std::move(rules)), first_token_{0}, first_sample_{0} {
  std::erase_if(files_, [](const TokenFile& file) { return file.facts.tokens == 0; });
  const auto windows = [&](Index tokens, Index stride) {
    return tokens <= rules_.length ? 0 : (tokens - rules_.length - 1) / stride + 1;
  };
  for (const TokenFile& file : files_) {
    first_token_.push_back(tokens() + file.facts.tokens);
    if (!rules_.joined) {
      first_sample_.push_back(samples() + (rules_.has_examples
                                               ? file.facts.documents
                                               : windows(file.facts.tokens, stride(file))));
    }
    const bool needs_index = (rules_.masking || rules_.has_examples) && file.facts.documents > 0;
    index_paths_.push_back(needs_index ? file.index_path() : "");
    loss_mask_paths_.push_back(file.facts.has_loss_mask ? file.loss_mask_path() : "");
  }
  if (rules_.joined) first_sample_.push_back(windows(tokens(), rules_.length));
  slots_ = std::vector<Slot>(std::min(std::ssize(files_), max_mapped_files));
}

Index Corpus::stride(const TokenFile& file) const {
  const bool rows_are_samples = file.facts.row == rules_.length + 1;
  const bool apart = file.facts.format == TokenFile::Format::datatrove || rows_are_samples;
  return rules_.length + (apart && !rules_.joined ? 1 : 0);
}

const Corpus::Slot& Corpus::mapped(Index file) const {
  Slot& slot = slots_[file % std::ssize(slots_)];
  if (slot.file == file) return slot;
  slot.file = -1;
  const TokenFile::Facts& facts = files_[file].facts;
  slot.tokens.map(files_[file].path, facts.bytes);
  if (!index_paths_[file].empty()) slot.index.map(index_paths_[file], facts.index_bytes);
  if (facts.has_loss_mask) slot.loss_mask.map(loss_mask_paths_[file], facts.bytes / facts.width);
  slot.file = file;
  return slot;
}

void Corpus::map_some() const {
  for (Index file = 0; file < std::min<Index>(std::ssize(slots_), 4); ++file) mapped(file);
}

template <typename Visit>
void Corpus::for_each_part(Range tokens, const Visit& visit) const {
  for (Index file = entry_holding(first_token_, tokens.begin); first_token_[file] < tokens.end;
       ++file) {
    visit(file, intersect(tokens.shifted(-first_token_[file]), {0, files_[file].facts.tokens}));
  }
}

void Corpus::copy(Index first, std::span<std::int32_t> out) const {
  for_each_part({first, first + std::ssize(out)}, [&](Index number, Range part) {
    const TokenFile& file = files_[number];
    const Mapping& mapping = mapped(number).tokens;
    if (!mapping.fetch(part.scaled(file.facts.width).shifted(file.facts.header)))
      throw unreadable(file.path, part.begin);
    decoder_for(file.facts)(file, mapping.data(), part.begin, rules_,
                            out.subspan(first_token_[number] + part.begin - first, part.size()));
  });
}

Range Corpus::extent_of(Index sample) const {
  const Index number = entry_holding(first_sample_, sample);
  const TokenFile& file = files_[number];
  const Index at = sample - first_sample_[number];
  if (!rules_.has_examples)
    return Range{0, rules_.length + 1}.shifted(first_token_[number] + at * stride(file));
  const Mapping& index = mapped(number).index;
  if (!index.fetch(Range{std::max<Index>(at - 1, 0), at + 1}.scaled(8)))
    throw unreadable(index_paths_[number], at);
  const Range extent{at == 0 ? 0 : file.document_end(index.data(), at - 1),
                     file.document_end(index.data(), at)};
  if (extent.begin < 0 || extent.empty() || extent.end > file.facts.tokens ||
      extent.size() > rules_.length + 1) {
    throw InputError("{} is damaged. Remove its folder, and the next job makes it anew.",
                     index_paths_[number]);
  }
  return extent.shifted(first_token_[number]);
}

SampleOrigin Corpus::trace(Index sample) const {
  const Range extent = extent_of(sample);
  const Index file = entry_holding(first_token_, extent.begin);
  SampleOrigin origin{.file = files_[file].path, .offset = extent.begin - first_token_[file]};
  origin.tokens.resize(rules_.length + 1);
  const std::span stored = std::span(origin.tokens).first(extent.size());
  copy(extent.begin, stored);
  for (Index at = 0; rules_.has_examples && at < extent.size(); ++at) {
    if (at == 0 || marked::has(stored[at], marked::kFirst)) origin.examples.push_back({at, at});
    ++origin.examples.back().end;
    stored[at] = marked::id_of(stored[at]);
  }
  if (!rules_.has_examples && !files_[file].facts.has_loss_mask) return origin;
  std::vector<std::int32_t> tokens(rules_.length);
  std::vector<std::int32_t> starts(rules_.length);
  origin.labels.assign(rules_.length + 1, kMaskedLabel);
  read(sample, {tokens, std::span(origin.labels).subspan(1), starts});
  return origin;
}

void Corpus::read(Index sample, Sample out) const {
  ensure(sample >= 0 && sample < samples(), "the sample exists");
  ensure(std::ssize(out.tokens) == rules_.length && out.labels.size() == out.tokens.size(),
         "a sample has sequence_length tokens");
  const Range extent = extent_of(sample);
  if (rules_.has_examples) return read_examples(extent, out);
  copy(extent.begin, out.tokens);
  std::copy(out.tokens.begin() + 1, out.tokens.end(), out.labels.begin());
  copy(extent.end - 1, out.labels.last(1));
  if (rules_.masking) {
    mask_documents(extent.begin, out);
  } else {
    std::ranges::fill(out.document_starts, 0);
  }
  apply_loss_masks(extent.begin, out);
}

// Padding is token 0, has no labels, and counts as one more example.
void Corpus::read_examples(Range extent, Sample out) const {
  const Index inputs = std::min(extent.size(), rules_.length);
  if (out.padding != nullptr) *out.padding = static_cast<std::int32_t>(rules_.length - inputs);
  std::ranges::fill(out.tokens, 0);
  std::ranges::fill(out.labels, 0);
  copy(extent.begin, out.tokens.first(inputs));
  copy(extent.begin + 1, out.labels.first(extent.size() - 1));
  for (std::int32_t i = 0, start = 0; i < rules_.length; ++i) {
    if (i == inputs || marked::has(out.tokens[i], marked::kFirst)) start = i;
    if (!out.document_starts.empty()) out.document_starts[i] = start;
    const std::int32_t next = out.labels[i];
    out.tokens[i] = marked::id_of(out.tokens[i]);
    out.labels[i] = marked::has(next, marked::kLabel) ? marked::id_of(next) : kMaskedLabel;
  }
}

void Corpus::apply_loss_masks(Index first, Sample out) const {
  const Range labels = Range{1, rules_.length + 1}.shifted(first);
  for_each_part(labels, [&](Index number, Range part) {
    if (!files_[number].facts.has_loss_mask) return;
    const Mapping& mask = mapped(number).loss_mask;
    if (!mask.fetch(part)) throw unreadable(loss_mask_paths_[number], part.begin);
    for (Index token = part.begin; token < part.end; ++token) {
      if (mask.data()[token] == 0)
        out.labels[first_token_[number] + token - labels.begin] = kMaskedLabel;
    }
  });
}

template <typename Visit>
void Corpus::for_each_listed_end(Range tokens, const Visit& visit) const {
  for_each_part(tokens, [&](Index number, Range part) {
    const TokenFile& file = files_[number];
    const auto end_at = [&](Index end) {
      if (end <= part.begin || end > part.end) return false;
      visit(first_token_[number] + end - 1);
      return true;
    };
    const char* index = mapped(number).index.data();
    Index document = document_holding(file, index, part.begin);
    while (document < file.facts.documents && end_at(file.document_end(index, document)))
      ++document;
    end_at(file.facts.tokens);
  });
}

bool Corpus::is_end_token(std::int32_t token) const {
  return std::ranges::find(rules_.end_tokens, token) != rules_.end_tokens.end();
}

// Label i is masked if token i ends a document. No other label is masked yet.
void Corpus::mask_documents(Index first, Sample out) const {
  ensure(out.document_starts.size() == out.tokens.size(), "masking has room for document starts");
  for_each_listed_end({first, first + rules_.length},
                      [&](Index token) { out.labels[token - first] = kMaskedLabel; });
  for (std::int32_t i = 0, start = 0; i < rules_.length; ++i) {
    out.document_starts[i] = start;
    if (is_end_token(out.tokens[i])) out.labels[i] = kMaskedLabel;
    if (out.labels[i] == kMaskedLabel) start = i + 1;
  }
}

template <typename Visit>
void Corpus::for_each_window(Index part, Index parts, const Visit& visit) const {
  const Index all_windows = ceil_div(tokens(), kWindowTokens);
  const bool whole = all_windows <= kWholeUpToWindows;
  const Range mine = Partition{whole ? all_windows : kSampledWindows, parts}[part];
  std::vector<std::int32_t> window;
  for (Index i = mine.begin; i < mine.end; ++i) {
    const Index first = (whole ? i : i * (all_windows - 1) / (kSampledWindows - 1)) * kWindowTokens;
    window.resize(std::min(kWindowTokens, tokens() - first));
    copy(first, window);
    visit(first, std::span(window));
    // Mapping the file anew lets go of its pages, which would count as this rank's memory.
    if (i % 128 == 127) slots_[entry_holding(first_token_, first) % std::ssize(slots_)].file = -1;
  }
}

std::uint64_t Corpus::fingerprint_share(Index part, Index parts) const {
  std::uint64_t sum = 0;
  if (part == 0) {
    // How text is spread over files depends on the ranks that tokenized it, and changes no sample.
    sum = combine(0, tokens());
    if (!rules_.joined) {
      for (const Index start : first_token_) sum = combine(sum, start);
    }
    if (rules_.has_examples) sum = combine(sum, samples());
    if (!files_.empty()) sum = combine(sum, stride(files_[0]) - rules_.length);
  }
  for_each_window(part, parts, [&](Index at, std::span<const std::int32_t> window) {
    for (const std::int32_t token : window) sum += checksum_term(at++, token);
  });
  return sum;
}

std::uint64_t Corpus::document_ends_share(Index part, Index parts) const {
  std::uint64_t sum = check_index_share(files_, part, parts);
  if (rules_.end_tokens.empty()) return sum;
  for_each_window(part, parts, [&](Index first, std::span<std::int32_t> window) {
    // An end that the index lists too counts once.
    for_each_listed_end({first, first + std::ssize(window)},
                        [&](Index token) { window[token - first] = kMaskedLabel; });
    for (Index end = first + 1; const std::int32_t token : window) {
      if (is_end_token(token)) sum += document_end_term(end);
      ++end;
    }
  });
  return sum;
}

void read_random_sample(std::uint64_t seed, Index sample, Index vocabulary, Sample out) {
  const RandomSequence random(combine(seed, sample), "random tokens");
  const auto token = [&](Index i) {
    return static_cast<std::int32_t>(random.bits(i) % vocabulary);
  };
  for (Index i = 0; i < std::ssize(out.tokens); ++i) {
    out.tokens[i] = token(i);
    out.labels[i] = token(i + 1);
  }
  std::ranges::fill(out.document_starts, 0);
}

}  // namespace anygrid
