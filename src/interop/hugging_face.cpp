// The model that transformers would make of a folder's config and tensors.
#include "anygrid/core/text.hpp"
#include "hugging_face_weights.hpp"
#include "model_json.hpp"
#include "tiles.hpp"

namespace anygrid::interop {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

void check_tensor(const std::string& name, const StoredTensor& tensor,
                  const std::vector<Index>& shape) {
  check_element_type(name, tensor);
  if (tensor.shape == shape) return;
  throw InputError(
      "{}: {} has the shape {}, but config.json calls for {}; are both from the same model?",
      tensor.file, name, tensor.shape, shape);
}

/// Every value counts: training only some new tokens leaves the other rows as they were.
bool have_same_values(const StoredTensor& a, const StoredTensor& b) {
  constexpr Index kRun = Index{1} << 18;
  if (a.file == b.file && a.offset == b.offset && a.strides == b.strides) return true;
  const RawFile file_a(a.file, RawFile::Mode::read);
  const RawFile file_b(b.file, RawFile::Mode::read);
  const Index size = a.shape[0] * a.shape[1];
  std::vector<float> run_a;
  std::vector<float> run_b;
  for (Index first = 0; first < size && run_a == run_b; first += kRun) {
    run_a.resize(std::min(kRun, size - first));
    run_b.resize(run_a.size());
    read_elements(file_a, a, first, run_a);
    read_elements(file_b, b, first, run_b);
  }
  return run_a == run_b;
}

bool has_head_of_its_own(const ModelConfig& model, const NamedTensors& tensors) {
  if (!tensors.contains(kEmbedding) || !tensors.contains(kHead)) return false;
  for (const char* name : {kEmbedding, kHead})
    check_tensor(name, tensors.at(name), {model.vocabulary, model.hidden});
  return !have_same_values(tensors.at(kEmbedding), tensors.at(kHead));
}

/// transformers 5 can save a layer's experts as two tensors, as it keeps them in memory.
void unstack_experts(NamedTensors& tensors, const ModelConfig& model) {
  const ExpertsConfig& experts = model.experts;
  for (Index layer = 0; layer < model.layers; ++layer) {
    const std::string prefix = fmt::format("model.layers.{}.mlp.experts.", layer);
    const auto unstack = [&](const char* name, const std::vector<std::string>& parts, Index rows,
                             Index cols) {
      const auto stack = tensors.extract(prefix + name);
      if (stack.empty()) return;
      check_tensor(stack.key(), stack.mapped(), {experts.count, std::ssize(parts) * rows, cols});
      for (Index expert = 0; expert < experts.count; ++expert) {
        for (Range its{0, rows}; const std::string& part : parts) {
          tensors[fmt::format("{}{}.{}.weight", prefix, expert, part)] =
              rows_in(matrix_in(stack.mapped(), expert), std::exchange(its, its.shifted(rows)));
        }
      }
    };
    if (!model.has_experts(layer)) continue;
    unstack("gate_up_proj", {"gate_proj", "up_proj"}, experts.width, model.hidden);
    unstack("down_proj", {"down_proj"}, model.hidden, experts.width);
  }
}

StoredTensor take_tensor(NamedTensors& tensors, const Parameter& parameter,
                         const std::string& folder) {
  const auto entry = tensors.extract(parameter.name);
  if (entry.empty()) {
    throw InputError("{} lacks the tensor {}, which its config.json calls for; {}", folder,
                     parameter.name,
                     parameter.name == kHead
                         ? "if the head is the embedding, set tie_word_embeddings there to true"
                         : "are both from the same model, and is it complete?");
  }
  check_tensor(parameter.name, entry.mapped(), shape_of(parameter));
  return entry.mapped();
}

std::string first_and_count(const std::vector<std::string>& names) {
  const std::string first = excerpt(names[0]);
  return names.size() == 1 ? first : fmt::format("{} and {} more", first, names.size() - 1);
}

void warn_of_unused(const NamedTensors& tensors, const std::string& folder, Findings& findings) {
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : tensors) {
    // Early versions saved RoPE's table.
    if (!name.ends_with("rotary_emb.inv_freq")) unused.push_back(name);
  }
  if (unused.empty()) return;
  findings.warnings.push_back(fmt::format(
      "{} holds {}, for which the model in config.json has no place; as in transformers, such "
      "tensors are left out, so correct config.json if they belong to the model",
      folder, first_and_count(unused)));
}

}  // namespace

ModelConfig read_hugging_face_model(const std::string& folder, Findings& findings) {
  const std::string path = folder + "/config.json";
  const Json config = read_config_json(path, findings);
  ModelConfig model = parse_hugging_face_config(config, path, findings);
  // Planning needs no weights, and whatever loads them reports their faults.
  Findings().attempt([&] {
    model.tied = model.tied &&
                 !has_head_of_its_own(model, read_hugging_face_weights(folder, config, findings));
  });
  return model;
}

TiledModel tile_hugging_face(const std::string& folder, Findings& findings,
                             std::optional<bool> is_tied) {
  const std::string path = folder + "/config.json";
  const Json config = read_config_json(path, findings);
  TiledModel source{parse_hugging_face_config(config, path, findings)};
  NamedTensors tensors = read_hugging_face_weights(folder, config, findings);
  if (source.model.tied && (is_tied ? !*is_tied : has_head_of_its_own(source.model, tensors))) {
    source.model.tied = false;
    findings.warnings.push_back(
        fmt::format("{}: tie_word_embeddings is true, but {} differs from the embedding; as in "
                    "transformers, they stay untied",
                    path, kHead));
  }
  // A tied matrix may be stored under either of its names, or both.
  if (source.model.tied && tensors.contains(kHead)) {
    tensors.emplace(kEmbedding, tensors.extract(kHead).mapped());
  }

  unstack_experts(tensors, source.model);

  const ParameterTable table(source.model);
  std::vector<std::string> zeros;
  for (const Parameter& parameter : table.parameters()) {
    std::vector<Tile>& tiles = source.tiles.emplace_back();
    if (parameter.name.ends_with(".bias") && !tensors.contains(parameter.name)) {
      zeros.push_back(parameter.name);
    } else {
      tiles.push_back({take_tensor(tensors, parameter, folder), whole_box(parameter)});
    }
  }
  if (!zeros.empty()) {
    findings.warnings.push_back(
        fmt::format("{} lacks {}, which its config.json calls for; as in transformers, such biases "
                    "start at zero",
                    folder, first_and_count(zeros)));
  }
  warn_of_unused(tensors, folder, findings);
  return source;
}

}  // namespace anygrid::interop
