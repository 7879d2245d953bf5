#include "nanotron_config.hpp"

#include "config/field.hpp"
#include "data/files/paths.hpp"
#include "model_json.hpp"

namespace anygrid::interop {
namespace {

/// nanotron rounds the vocabulary up to a multiple of tp x make_vocab_size_divisible_by, and saves
/// only the result.
Range sizes_before_padding(const std::string& folder, const StoredVocabulary& stored, Index saved) {
  if (stored.rows < saved) return {saved, saved + 1};
  Index multiple = stored.shards;
  Findings().attempt([&] {
    const config::Node run = read_nanotron_yaml(folder);
    multiple *= config::to_count(yaml_at(run, {"model", "make_vocab_size_divisible_by"}), 1,
                                 config::kMostInt);
  });
  if (stored.rows % multiple != 0) multiple = stored.shards;
  return {std::min(saved, stored.rows - multiple + 1), stored.rows + 1};
}

}  // namespace

NanotronConfig read_nanotron_config(const std::string& folder, Findings& findings) {
  const std::string path = folder + "/model_config.json";
  Json keys = parse_json_object(read_text_file(path, kMostJsonBytes), path);
  const bool is_qwen2 = member(keys, "is_qwen2_config") == true;
  NanotronConfig config{.interleaved = member(keys, "rope_interleaved") == true};
  // nanotron writes out every key that it knows, so an absent one dates the checkpoint.
  if (!keys.contains("rope_interleaved") && !is_qwen2) {
    config.interleaved = true;
    findings.notes.push_back(
        path +
        " has no rope_interleaved, so RoPE is taken as interleaved, as in nanotron before "
        "September 2024; if it was not, add \"rope_interleaved\": false");
  }
  const auto leave_out = [&](const char* key, std::string_view reason) {
    if (member(keys, key).is_null() || keys[key] == false) return;
    findings.notes.push_back(fmt::format("{}: {} is left out, since {}", path, key, reason));
    config.origin.unapplied[key] = keys[key];
    keys.erase(key);
  };
  const StoredVocabulary stored = inspect_vocabulary(folder);
  leave_out("rope_scaling", "nanotron never applied it");
  if (!is_qwen2) leave_out("attention_bias", "nanotron's Llama has no biases");
  if (stored.has_own_head) leave_out("tie_word_embeddings", "the checkpoint has a head of its own");
  config.model = parse_model_config({path, keys.dump()});
  config.origin.vocabularies = sizes_before_padding(folder, stored, config.model.vocabulary);
  return config;
}

config::Node read_nanotron_yaml(const std::string& folder) {
  Findings duplicates;
  return config::parse_yaml(read_config_file(folder + "/config.yaml"), duplicates);
}

const config::Node& yaml_at(const config::Node& root, std::initializer_list<const char*> keys) {
  static const config::Node null;
  const config::Node* node = &root;
  for (const char* key : keys) {
    node = node->find(key);
    if (node == nullptr) return null;
  }
  return *node;
}

InputError missing_from_step(const std::string& path) {
  return InputError("{} is missing; copy the whole checkpoint again", path);
}

}  // namespace anygrid::interop
