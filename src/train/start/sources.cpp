#include "sources.hpp"

#include <filesystem>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/interop/foreign_model.hpp"
#include "anygrid/interop/stored_model.hpp"
#include "config/adaptation.hpp"
#include "data/files/paths.hpp"
#include "interop/location.hpp"
#include "interop/takeover.hpp"
#include "tokenizer_rules.hpp"

namespace anygrid {
namespace {

Start nanotron_start(const Config& config, const StartRequest& request, Purpose purpose,
                     const std::string& folder, Findings& findings) {
  const CheckpointConfig& keys = config.checkpoints;
  if (!keys.load_optimizer && !keys.load_lr_scheduler) purpose = Purpose::weights;
  const CheckpointHeader saved = interop::check_nanotron_step(
      folder, config.model.vocabulary, purpose != Purpose::weights,
      keys.load_optimizer ? Contents::weights_and_moments : Contents::weights, findings);
  Start start = reconcile(config, request, purpose, folder, saved, findings);
  start.kind = Start::Kind::foreign;
  return start;
}

[[noreturn]] void refuse_to_resume(const StartSource& source) {
  throw InputError(
      "{}: {} holds another program's model, of which only the weights can be used; give it as "
      "model.init_method.path, with a checkpoints_path of its own",
      source.key, source.path);
}

/// Of a checkpoint file, or of a folder's newest sound one. The start reports what is wrong there.
std::optional<CheckpointHeader> peek_at(const std::string& path) {
  try {
    std::vector<ListedCheckpoint> files = list_checkpoints(path);
    if (is_file(path)) files = {{-1, path}};
    for (const ListedCheckpoint& file : files) {
      try {
        return CheckpointReader(file.path).header();
      } catch (const DamageError&) {
        continue;
      }
    }
  } catch (const Error& error) {
    if (error.status() != ExitStatus::bad_input) throw;
  }
  return std::nullopt;
}

}  // namespace

std::vector<StartSource> sources_of(const Config& config, const std::string& resume) {
  std::vector<StartSource> sources{
      {"--resume", resume, Purpose::resume},
      {"checkpoints.resume_checkpoint_path", config.checkpoints.resume_path, Purpose::resume},
      {"model.init_method.path", config.init.path, Purpose::weights}};
  std::erase_if(sources, [](const StartSource& source) { return source.path.empty(); });
  return sources;
}

std::vector<std::string> spellings_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path written = std::filesystem::absolute(path, error);
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(written, error);
  if (error && !blames_the_path(error.value())) throw_unreachable("look up", path, error.value());
  std::vector<std::string> spellings;
  for (const auto& spelling : {error ? written : resolved, written})
    spellings.push_back((spelling / "").lexically_normal().parent_path().string());
  return spellings;
}

bool is_same_path(const std::string& a, const std::string& b) {
  return spellings_of(a).front() == spellings_of(b).front();
}

void refuse_foreign_folder(const Config& config, const std::string& resume) {
  const std::string& folder = config.checkpoints.path;
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error) || !is_foreign_model(folder)) return;
  if (interop::find_nanotron_step(folder)) {
    throw InputError(
        "checkpoints.checkpoints_path: {0} holds another program's run, to which anygrid never "
        "writes; to carry on nanotron's run, choose a new folder and resume from the old one, as "
        "in --resume {1} --set checkpoints.checkpoints_path=NEW; to start from its weights alone, "
        "give it as model.init_method.path",
        folder, shell_quote(folder));
  }
  const std::vector<StartSource> sources = sources_of(config, resume);
  if (!sources.empty() && is_same_path(sources.front().path, folder))
    refuse_to_resume(sources.front());
}

int default_exact_max_cp(const Config& config, const std::string& resume) {
  std::optional<CheckpointHeader> saved = peek_at(config.checkpoints.path);
  const bool is_own_folder = saved.has_value();
  for (const StartSource& source : sources_of(config, resume)) {
    if (is_own_folder || is_same_path(source.path, config.checkpoints.path)) continue;
    if (source.purpose == Purpose::resume) saved = peek_at(source.path);
    break;
  }
  const bool continues =
      saved && saved->has_optimizer &&
      keeps_order_of_sums(parse_saved_config(saved->config), config, is_own_folder);
  return continues ? saved->exact_max_cp : config.parallelism.cp;
}

Start foreign_start(const Config& config, const StartRequest& request, const StartSource& source,
                    Findings& findings) {
  if (const std::optional<std::string> step = interop::find_nanotron_step(source.path))
    return nanotron_start(config, request, source.purpose, *step, findings);
  if (source.purpose != Purpose::weights) refuse_to_resume(source);
  Findings found;
  const ModelConfig trained = StoredModel::open(source.path, found)->model();
  interop::expect_model(trained, without_adaptation(config.model, trained), source.path);
  announce_adaptation(trained, config.model, source.path, found);
  findings.notes.insert(findings.notes.end(), found.notes.begin(), found.notes.end());
  findings.warnings.insert(findings.warnings.end(), found.warnings.begin(), found.warnings.end());
  const std::string tokenizer = interop::find_tokenizer(*interop::find_foreign_folder(source.path));
  if (tokenizer != config.tokenizer)
    compare_tokenizers({tokenizer, tokenizer_files(tokenizer)}, config, source.path, findings);
  return {.kind = Start::Kind::foreign,
          .path = source.path,
          .description = "the weights of " + source.path,
          .config = config};
}

}  // namespace anygrid
