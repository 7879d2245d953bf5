#pragma once

#include <vector>

#include "anygrid/core/random.hpp"
#include "anygrid/data/files.hpp"
#include "anygrid/data/training_data.hpp"
#include "data/token_files/token_files.hpp"

namespace anygrid {

struct SampleRules {
  Index length = 0;
  Index vocabulary = 0;
  bool masking = false;
  /// Text is one stream, and its samples cross files. Token files each drop their tail.
  bool joined = false;
  std::vector<Index> end_tokens;  ///< They end a document, as does each end in an index.
  /// Each document of the files is one sample of marked tokens, which `masking` leaves alone.
  bool has_examples = false;
};

/// One dataset's files as a numbered list of samples. Files are mapped when they are first read.
class Corpus {
 public:
  Corpus(std::vector<TokenFile> files, SampleRules rules, Index max_mapped_files);

  Index samples() const { return first_sample_.back(); }
  Index tokens() const { return first_token_.back(); }
  void read(Index sample, Sample out) const;

  /// All but the name of its dataset.
  SampleOrigin trace(Index sample) const;

  /// Maps the first few files, so that a rank that cannot see them fails before any work.
  void map_some() const;

  /// One of `parts` shares, which sum to a hash of the contents that ignores names and places. It
  /// reads and checks every token of a small corpus, and evenly spaced windows of a large one.
  std::uint64_t fingerprint_share(Index part, Index parts) const;

  /// The same for the places where masking ends documents. It reads and checks all of every index,
  /// and looks for end tokens in the same windows.
  std::uint64_t document_ends_share(Index part, Index parts) const;

 private:
  struct Slot {
    Index file = -1;
    Mapping tokens;
    Mapping index;
    Mapping loss_mask;
  };

  const Slot& mapped(Index file) const;
  Index stride(const TokenFile& file) const;
  /// Its tokens, in all files laid end to end.
  Range extent_of(Index sample) const;
  /// Calls `visit(file, tokens in it)` for each part of a range of all files laid end to end.
  template <typename Visit>
  void for_each_part(Range tokens, const Visit& visit) const;
  /// Calls `visit(token)` for each token in the range that an index or a file makes the last of a
  /// document.
  template <typename Visit>
  void for_each_listed_end(Range tokens, const Visit& visit) const;
  /// Calls `visit(first token, tokens)` for a share of the windows that fingerprints read.
  template <typename Visit>
  void for_each_window(Index part, Index parts, const Visit& visit) const;
  bool is_end_token(std::int32_t token) const;
  void copy(Index first, std::span<std::int32_t> out) const;
  void mask_documents(Index first, Sample out) const;
  void apply_loss_masks(Index first, Sample out) const;
  void read_examples(Range extent, Sample out) const;

  std::vector<TokenFile> files_;
  std::vector<std::string> index_paths_;
  std::vector<std::string> loss_mask_paths_;
  SampleRules rules_;
  std::vector<Index> first_token_;   ///< Of each file, and then the total.
  std::vector<Index> first_sample_;  ///< Likewise, or only 0 and the total if joined.
  mutable std::vector<Slot> slots_;  ///< File f uses slot f mod their number.
};

/// Sample `sample` of `dataset: null`.
void read_random_sample(std::uint64_t seed, Index sample, Index vocabulary, Sample out);

}  // namespace anygrid
