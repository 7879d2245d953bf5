#pragma once

#include <map>
#include <tuple>

#include "attention_check.hpp"

namespace anygrid::cuda {

/// Sends each attention down the fastest path that suits it, and that has passed its check.
class AttentionPaths {
 public:
  /// Obeys ANYGRID_ATTENTION: auto, bias or blocked.
  AttentionPaths(Queue& queue, Products& products, Uploader& uploader);

  /// Chooses the paths of a full micro-batch, and builds their graphs.
  void prepare(const StepShape& shape);

  void forward(const Attention& attention);
  void backward(Tensor dqkv, Tensor dout, const Attention& attention);

  /// The prepared paths, such as "cuDNN 9.19.0 attention (document bias)". Only the description
  /// says why attention is blocked.
  std::string description() const { return name(true); }
  std::string fingerprint() const;

  /// The fall-backs of all prepare() calls that foresee_fall_back could not know of.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Path {
    AttentionForm form = AttentionForm::blocked;
    std::string reason;  ///< Why it is not the fastest form.
    bool is_surprise =
        false;  ///< The shape suits a faster form, and the user has not ruled it out.
  };

  /// `has_host_starts` allows the ragged form.
  const Path& path_for(const StepShape& shape, bool has_host_starts);
  Path choose(const StepShape& shape, bool has_host_starts);

  /// Why cuDNN cannot be used in this form; empty once the graphs are built.
  std::string problem_with(AttentionForm form, const StepShape& shape);

  /// Null for the blocked path.
  FusedAttention* fused_for(const Attention& attention);
  FusedAttention* fused_for(AttentionForm form) const;

  std::string name(bool with_reason) const;

  Queue& queue_;
  Products& products_;
  Uploader& uploader_;
  std::string wish_;
  CudnnSearch cudnn_;
  std::unique_ptr<FusedAttention> dense_;
  std::unique_ptr<FusedAttention> ragged_;
  std::map<AttentionKind, std::string> findings_;  ///< Of check_fused_attention.
  std::map<std::tuple<DType, std::array<Index, 7>, bool, bool, bool>, Path> paths_;
  std::vector<Path> prepared_;
  StepShape prepared_for_;
  std::vector<std::string> warnings_;
};

}  // namespace anygrid::cuda
