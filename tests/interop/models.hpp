#pragma once

#include <boost/test/unit_test.hpp>

#include "anygrid/core/random.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/interop/stored_model.hpp"
#include "support/scratch.hpp"

namespace anygrid::test {

/// The keys that config.json and nanotron's model_config.json share.
inline const std::string kSizes =
    R"("hidden_size": 12, "intermediate_size": 10, "num_hidden_layers": 2,
       "num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": 21, "head_dim": 4)";

/// The value that every test model has at one place.
inline float value_at(const std::string& name, Index element) {
  return static_cast<float>(RandomSequence(1, name).uniform(element) - 0.5);
}

struct RawTensor {
  std::string name;
  std::string shape;
  std::string bytes;
  std::string dtype = "F32";
};

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string with_length(const std::string& header) {
  return bytes_of(std::vector{header.size()}) + header;
}

inline std::string safetensors_file(const std::vector<RawTensor>& tensors,
                                    const std::string& metadata = "{}") {
  std::string header = R"({"__metadata__":)" + metadata;
  std::string data;
  for (const RawTensor& one : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", one.name,
                          one.dtype, one.shape, data.size(), data.size() + one.bytes.size());
    data += one.bytes;
  }
  return with_length(header + "}") + data;
}

inline std::vector<float> values_of(const Parameter& parameter) {
  std::vector<float> values(parameter.size());
  for (Index i = 0; i < parameter.size(); ++i) values[i] = value_at(parameter.name, i);
  return values;
}

inline std::vector<float> streamed(const StoredModel& stored, Index parameter) {
  std::vector<float> values(stored.table()[parameter].size());
  stored.stream(parameter, [&](Index first, std::span<const float> part) {
    std::copy(part.begin(), part.end(), values.begin() + first);
  });
  return values;
}

inline std::unique_ptr<StoredModel> open_model(const std::string& path) {
  Findings findings;
  return StoredModel::open(path, findings);
}

inline void check_values(const std::string& path) {
  const auto stored = open_model(path);
  for (Index i = 0; i < stored->table().size(); ++i) {
    BOOST_TEST((streamed(*stored, i) == values_of(stored->table()[i])), stored->table()[i].name);
  }
}

inline void read_all(const std::string& path) {
  const auto stored = open_model(path);
  for (Index i = 0; i < stored->table().size(); ++i) streamed(*stored, i);
}

/// Reading the model must fail as bad input, with all these words.
inline void check_refused(const std::string& path, const std::vector<std::string>& words) {
  Findings findings;
  findings.attempt([&] { read_all(path); });
  const std::string message = join(findings.problems, "");
  for (const std::string& word : words) {
    BOOST_TEST(contains(message, word), "\"" << word << "\" is not in: " << message);
  }
}

}  // namespace anygrid::test
