#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/core/findings.hpp"
#include "anygrid/core/range.hpp"
#include "metadata.hpp"

namespace anygrid {

inline constexpr std::string_view kCopyAgain =
    "It may be cut short or damaged: copy or write it again.";

/// A file of tokens, and where in it and in its index things lie.
struct TokenFile {
  enum class Format { datatrove, megatron, llmc, text, numpy, bare };
  struct Facts {
    Format format = Format::datatrove;
    int width = 2;  ///< Bytes in a token.
    bool is_signed = false;
    bool is_big_endian = false;
    Index bytes = 0;
    Index header = 0;       ///< Bytes before the first token.
    Index tokens = 0;       ///< Those in use: a limit may leave some out.
    Index index_bytes = 0;  ///< 0 without an index.
    Index documents = 0;    ///< In the index.
    Index sequences = 0;    ///< Megatron's parts of documents.
    Index row = 0;          ///< Tokens in a row, if it is a NumPy array that has rows.
    /// It lists no document, or begins with a disk sector of zeros: valid, but unlikely.
    bool has_blank_index = false;
    bool has_loss_mask = false;  ///< A byte for each token, which is 0 unless that is a label.
  };
  std::string path;
  Facts facts;
  /// By its own metadata, or its folder's. Only the rank that listed the file has it.
  TokenizerRecord tokenizer;

  std::string index_path() const;
  std::string loss_mask_path() const { return path + ".loss"; }

  /// For a file without a header. Throws InputError if it ends inside a token.
  void count_whole_tokens();
  /// For one whose header has given the count. Throws InputError if its size disagrees.
  void expect_promised_size() const;

  /// A Megatron index has a header, then the sequences' lengths, their offsets in bytes, and the
  /// first sequence of each document.
  static constexpr Index kMegatronHeader = 34;
  Index megatron_offsets() const { return kMegatronHeader + 4 * facts.sequences; }

  /// The token at which a document ends, given the bytes of the index.
  Index document_end(const char* index, Index document) const;
};

/// For files that do not say how wide their tokens are.
struct WidthHints {
  std::optional<int> configured;
  Index vocabulary = 0;
  /// In a stage that a release began, the vocabulary outranks what a .ds file looks like, and no
  /// loss mask is read.
  bool keeps_guess = false;
};

constexpr int token_width(Index vocabulary) {
  return vocabulary > 65536 ? 4 : 2;
}

/// The files that a path stands for, by name: those directly in a folder, the matches of a pattern,
/// one file, or a Megatron prefix. Throws InputError if there are none, or one is unsound.
std::vector<TokenFile> list_token_files(const std::string& path, const WidthHints& hints,
                                        Findings& findings);

}  // namespace anygrid
