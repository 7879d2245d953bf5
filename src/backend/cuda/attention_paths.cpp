#include "attention_paths.hpp"

#include <cstdlib>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "blocked_attention.hpp"
#include "core/log.hpp"

namespace anygrid::cuda {
namespace {

/// Older versions can give NaN gradients in the ragged form.
constexpr Index kOldestForRagged = 91800;

std::string read_wish() {
  const char* variable = std::getenv("ANYGRID_ATTENTION");
  std::string wish = variable == nullptr || *variable == '\0' ? "auto" : variable;
  if (wish == "auto" || wish == "bias" || wish == "blocked") return wish;
  throw InputError("ANYGRID_ATTENTION is '{}': set it to auto, bias or blocked.", wish);
}

void add_once(std::vector<std::string>& texts, const std::string& text) {
  if (std::ranges::count(texts, text) == 0) texts.push_back(text);
}

}  // namespace

AttentionPaths::AttentionPaths(Queue& queue, Products& products, Uploader& uploader)
    : queue_(queue),
      products_(products),
      uploader_(uploader),
      wish_(read_wish()),
      cudnn_(wish_ == "blocked" ? CudnnSearch{nullptr, "ANYGRID_ATTENTION=blocked"}
                                : find_cudnn(queue)) {
  if (!cudnn_.graphs) return;
  dense_ = make_dense_attention({queue, uploader, *cudnn_.graphs}, Pieces::large);
  ragged_ = make_ragged_attention({queue, uploader, *cudnn_.graphs}, Pieces::large);
}

void AttentionPaths::prepare(const StepShape& shape) {
  prepared_.clear();
  prepared_for_ = shape;
  if (shape.tokens == 0 || shape.length == 0 || shape.kv_heads == 0) return;
  for (const StepShape& call : attention_calls(shape)) {
    const Attention attention = outline_of(call);
    const Path& path = prepared_.emplace_back(path_for(shape_of(attention), true));
    if (FusedAttention* fused = fused_for(path.form)) fused->prepare(attention);
    if (path.is_surprise) add_once(warnings_, describe_fall_back(path.form, path.reason, shape));
  }
}

void AttentionPaths::forward(const Attention& attention) {
  ensure_forward_is_possible(attention);
  if (attention.qkv.empty()) return;
  for_each_run_of_keys(attention, [&](const Attention& run, Range /*tokens*/) {
    if (FusedAttention* fused = fused_for(run)) return fused->forward(run);
    blocked_attention(queue_, products_, run);
  });
}

void AttentionPaths::backward(Tensor dqkv, Tensor dout, const Attention& attention) {
  ensure_backward_is_possible(attention);
  if (attention.qkv.empty()) return;
  for_each_run_of_keys(attention, [&](const Attention& run, Range tokens) {
    if (FusedAttention* fused = fused_for(run))
      return fused->backward(dqkv.row_range(tokens), dout.row_range(tokens), run);
    blocked_attention_backward(queue_, products_, dqkv.row_range(tokens), dout.row_range(tokens),
                               run);
  });
}

FusedAttention* AttentionPaths::fused_for(AttentionForm form) const {
  if (form == AttentionForm::blocked) return nullptr;
  return form == AttentionForm::ragged ? ragged_.get() : dense_.get();
}

FusedAttention* AttentionPaths::fused_for(const Attention& attention) {
  const std::size_t known = paths_.size();
  const Path& path = path_for(shape_of(attention), !attention.host_document_starts.empty());
  // A short micro-batch or a narrow slice has graphs of its own, which prepare() has not seen.
  const auto is_same = [&](const Path& other) { return other.form == path.form; };
  if (paths_.size() > known && path.is_surprise && std::ranges::none_of(prepared_, is_same)) {
    print_warning(fmt::format("attention on {} tokens and {} heads takes the slower {} form: {}.",
                              attention.qkv.rows, attention.heads, name_of(path.form),
                              path.reason));
  }
  return fused_for(path.form);
}

const AttentionPaths::Path& AttentionPaths::path_for(const StepShape& shape, bool has_host_starts) {
  const std::tuple key(shape.dtype,
                       std::array{shape.tokens, shape.length, shape.heads, shape.kv_heads,
                                  shape.head_dim, shape.window, shape.keys},
                       shape.document_masking, shape.deterministic,
                       shape.document_masking && has_host_starts);
  if (const auto found = paths_.find(key); found != paths_.end()) return found->second;
  return paths_.emplace(key, choose(shape, has_host_starts)).first->second;
}

AttentionPaths::Path AttentionPaths::choose(const StepShape& shape, bool has_host_starts) {
  if (wish_ == "blocked") return {.reason = cudnn_.reason};
  Path path;
  for (const auto& [form, obstacle] : fused_forms(shape)) {
    if (form == AttentionForm::ragged && (wish_ == "bias" || !has_host_starts)) continue;
    const std::string problem = obstacle.empty() ? problem_with(form, shape) : obstacle;
    if (problem.empty()) return {form, path.reason, path.is_surprise};
    if (!path.is_surprise || obstacle.empty()) path.reason = problem;
    path.is_surprise |= obstacle.empty();
  }
  return path;
}

std::string AttentionPaths::problem_with(AttentionForm form, const StepShape& shape) {
  if (!cudnn_.graphs) return cudnn_.reason;
  if (form == AttentionForm::ragged && cudnn_.graphs->version() < kOldestForRagged)
    return "the ragged form needs cuDNN 9.18 or later";
  const AttentionKind kind = AttentionKind::of(form, shape);
  if (!findings_.contains(kind))
    findings_[kind] = check_fused_attention({queue_, uploader_, *cudnn_.graphs}, products_, kind);
  std::string problem = findings_[kind];
  if (problem.empty())
    problem = build_graphs(*cudnn_.graphs, form, outline_of(shape), Pieces::large);
  if (problem.empty()) return "";
  return fmt::format("cuDNN's {} form fails here: {} (CUDNN_LOGLEVEL_DBG=2 says more)",
                     name_of(form), problem);
}

std::string AttentionPaths::name(bool with_reason) const {
  const auto blocked = [&](const std::string& reason) {
    return with_reason ? fmt::format("blocked attention ({})", reason) : "blocked attention";
  };
  if (!cudnn_.graphs) return blocked(cudnn_.reason);
  const Index version = cudnn_.graphs->version();
  std::string cudnn =
      fmt::format("cuDNN {}.{}.{} attention", version / 10000, version / 100 % 100, version % 100);
  std::vector<std::string> names;
  for (const Path& path : prepared_) {
    add_once(names, path.form == AttentionForm::blocked
                        ? blocked(path.reason)
                        : fmt::format("{} ({}{})", cudnn, name_of(path.form),
                                      prepared_for_.deterministic ? "" : ", not deterministic"));
  }
  if (names.empty()) return cudnn;
  return join(names, prepared_for_.zigzag.is_cut() ? " and " : " and, under the window, ");
}

std::string AttentionPaths::fingerprint() const {
  // From cuDNN 9.25 on, this selects another deterministic backward pass.
  constexpr const char* kVariable = "CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT";
  const char* limit = std::getenv(kVariable);
  if (limit == nullptr || !cudnn_.graphs) return name(false);
  return fmt::format("{}, {}={}", name(false), kVariable, limit);
}

}  // namespace anygrid::cuda
