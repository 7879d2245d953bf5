#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "anygrid/data/training_data.hpp"
#include "support/scratch.hpp"

namespace anygrid::test {

using Tokens = std::vector<std::int32_t>;

/// first, first + 1, ...
Tokens counting(int first, int count);

/// The numbers as little-endian integers of `width` bytes.
std::string packed(const Tokens& numbers, int width);
Tokens unpacked(const std::string& bytes, int width);

/// Writes NAME.ds with its index and metadata; without `ends` it is one document.
void write_datatrove(const Scratch& scratch, const std::string& name, const Tokens& tokens,
                     int width = 2, Tokens ends = {});

/// Writes NAME.bin and NAME.idx. `documents` lists the first sequence of each, and their number.
void write_megatron(const Scratch& scratch, const std::string& name, const Tokens& tokens, int type,
                    const Tokens& lengths, const Tokens& documents);

void write_llmc(const Scratch& scratch, const std::string& name, const Tokens& tokens, int width);

std::string gzipped(const std::string& text);
std::string zstd_compressed(const std::string& text);

/// The parts of a small tokenizer.json. Byte b has the id b, each merge the next one, and then come
/// the added tokens.
struct TokenizerParts {
  std::vector<std::string> merges = {"t h", "th e", "Ġ the", "a a", "aa aa", "1 2", "Ċ Ċ"};
  std::string added = R"({"content": "<eos>", "special": true})";
  std::string normalizer = "null";
  std::string pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  std::string post_processor = "null";
  std::string model = R"("type": "BPE")";

  std::string json() const;
};

/// A pre_tokenizer that splits like Llama 3's.
std::string llama3_pre_tokenizer();

/// Unshuffled samples of four tokens from a vocabulary of 1,000.
Config config_for(DatasetConfig::Kind kind, const std::vector<std::string>& paths);

struct OwnedSample {
  explicit OwnedSample(Index length) : tokens(length), labels(length), starts(length) {}
  Sample view() { return {tokens, labels, starts}; }

  Tokens tokens;
  Tokens labels;
  Tokens starts;
};

/// Reads a config's data on this rank alone.
class Reader {
 public:
  explicit Reader(const Config& config, Index first_step = 1);

  std::vector<OwnedSample> step(Index batch);
  /// The first token of each sample of the next step.
  Tokens firsts(Index batch);

  Console console{false};
  Findings findings;
  TrainingData data;
  Index steps_done;

 private:
  Index length_;
};

/// The message with which opening the config's data fails.
std::string error_opening(const Config& config);

/// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace anygrid::test

/// Checks that a message holds some words, and shows it if not.
#define CHECK_SAYS(message, words)                                                           \
  do {                                                                                       \
    const std::string& said = (message);                                                     \
    BOOST_CHECK_MESSAGE(test::contains(said, words), "no '" << (words) << "' in: " << said); \
  } while (false)
