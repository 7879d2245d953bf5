#pragma once

#include "vocabulary.hpp"

namespace anygrid {

struct SentencePieceModel {
  IdsBySpelling pieces;
  std::int32_t bos = 1;  ///< Negative if there is none.
  std::int32_t eos = 2;
  std::int32_t pad = -1;
};

/// From the bytes of a tokenizer.model.
SentencePieceModel parse_sentencepiece_model(std::string_view bytes);

}  // namespace anygrid
