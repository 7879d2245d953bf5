#include "fixtures.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "anygrid/core/text.hpp"
#include "support/world.hpp"

namespace anygrid::test {

Tokens counting(int first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::string packed(const Tokens& numbers, int width) {
  std::string bytes;
  for (const Index number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

Tokens unpacked(const std::string& bytes, int width) {
  Tokens numbers(bytes.size() / width);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::memcpy(&numbers[i], &bytes[i * width], std::min(width, 4));
  }
  return numbers;
}

void write_datatrove(const Scratch& scratch, const std::string& name, const Tokens& tokens,
                     int width, Tokens ends) {
  ends.push_back(static_cast<int>(tokens.size()));
  scratch.write(name + ".ds", packed(tokens, width));
  scratch.write(name + ".ds.index", packed(ends, 8));
  scratch.write(name + ".ds.metadata", fmt::format("a|b|{}\n{}\n1 kT", width, tokens.size()));
}

void write_megatron(const Scratch& scratch, const std::string& name, const Tokens& tokens, int type,
                    const Tokens& lengths, const Tokens& documents) {
  const int width = Tokens{0, 1, 1, 2, 4, 8, 8, 4, 2}[type];
  Tokens offsets = {0};
  for (const int length : lengths) offsets.push_back(offsets.back() + length * width);
  offsets.pop_back();
  const Tokens counts = {static_cast<int>(lengths.size()), static_cast<int>(documents.size())};
  scratch.write(name + ".bin", packed(tokens, width));
  scratch.write(name + ".idx", std::string("MMIDIDX\0\0", 9) + packed({1}, 8) + packed({type}, 1) +
                                   packed(counts, 8) + packed(lengths, 4) + packed(offsets, 8) +
                                   packed(documents, 8));
}

void write_llmc(const Scratch& scratch, const std::string& name, const Tokens& tokens, int width) {
  Tokens header = width == 2 ? Tokens{20240520, 1} : Tokens{20240801, 7};
  header.push_back(static_cast<int>(tokens.size()));
  header.resize(256);
  scratch.write(name + ".bin", packed(header, 4) + packed(tokens, width));
}

std::string gzipped(const std::string& text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string bytes(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  deflate(&stream, Z_FINISH);
  bytes.resize(stream.total_out);
  deflateEnd(&stream);
  return bytes;
}

std::string zstd_compressed(const std::string& text) {
  std::string bytes(ZSTD_compressBound(text.size()), '\0');
  bytes.resize(ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 1));
  return bytes;
}

std::string TokenizerParts::json() const {
  std::vector<std::string> words;
  for (int byte = 0, hidden = 0x100; byte < 256; ++byte) {
    const bool prints = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
    words.push_back(fmt::format(R"("\u{:04x}": {})", prints ? byte : hidden++, byte));
  }
  std::vector<std::string> pairs;
  for (std::string merge : merges) {
    pairs.push_back(json_quote(merge));
    words.push_back(
        fmt::format("{}: {}", json_quote(merge.erase(merge.find(' '), 1)), words.size()));
  }
  return fmt::format(
      R"({{"added_tokens": [{}], "normalizer": {}, "pre_tokenizer": {}, "post_processor": {},
"model": {{{}, "merges": [{}],
"vocab": {{{}}}}}}})",
      added, normalizer, pre_tokenizer, post_processor, model, join(pairs, ","), join(words, ","));
}

std::string llama3_pre_tokenizer() {
  const std::string pattern = json_quote(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
      R"(|\s*[\r\n]+|\s+(?!\S)|\s+)");
  return R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated",
      "pattern": {"Regex": )" +
         pattern + R"(}}, {"type": "ByteLevel", "use_regex": false}]})";
}

Config config_for(DatasetConfig::Kind kind, const std::vector<std::string>& paths) {
  Config config;
  config.model.vocabulary = 1000;
  config.tokens = {.sequence_length = 4, .train_steps = 1000, .global_batch_size = 2};
  if (kind == DatasetConfig::Kind::text) config.tokenizer = "bytes";
  config.stages = {{.name = "first", .dataset = {.kind = kind, .paths = paths, .shuffle = false}}};
  return config;
}

Reader::Reader(const Config& config, Index first_step)
    : data(config, world().alone(), console, first_step),
      steps_done(first_step - 1),
      length_(config.tokens.sequence_length) {}

std::vector<OwnedSample> Reader::step(Index batch) {
  data.begin_step(++steps_done, batch, findings);
  std::vector<OwnedSample> samples(batch, OwnedSample(length_));
  for (Index i = 0; i < batch; ++i) data.read(i, samples[i].view());
  return samples;
}

Tokens Reader::firsts(Index batch) {
  Tokens tokens;
  for (const OwnedSample& sample : step(batch)) tokens.push_back(sample.tokens[0]);
  return tokens;
}

std::string error_opening(const Config& config) {
  return error_of([&] { const Reader reader(config); });
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  if (before_) {
    setenv(name_, before_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}

}  // namespace anygrid::test
