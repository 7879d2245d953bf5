#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/core/console.hpp"

namespace anygrid {

class Communicator;

struct TokenizeJob {
  std::vector<std::string> inputs;  ///< Text or JSON Lines files, or folders of them.
  std::string tokenizer;            ///< As for Tokenizer::load.
  std::string folder;
  std::string text_column = "text";
  std::optional<std::string> eos;  ///< Ends each document, in place of the post-processor's tokens.
};

struct TokenizeTotals {
  Index documents = 0;
  Index tokens = 0;
};

/// Collective. Writes a datatrove folder with one .ds file for each rank, in input order. Refuses a
/// folder that holds token files already, and leaves none behind if it fails. All ranks throw
/// alike.
TokenizeTotals tokenize(const TokenizeJob& job, const Communicator& world, Console& console);

}  // namespace anygrid
