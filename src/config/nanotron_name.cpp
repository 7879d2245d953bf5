#include <array>
#include <string_view>
#include <utility>

#include "anygrid/config/model_config.hpp"

namespace anygrid {

std::string nanotron_name(const std::string& name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kRenamed = {{
      {"model.embed_tokens.", "model.token_position_embeddings.pp_block.token_embedding."},
      {"model.norm.", "model.final_layer_norm.pp_block."},
      {"lm_head.", "model.lm_head.pp_block."},
      {"model.layers.", "model.decoder."},
      {".input_layernorm.", ".pp_block.input_layernorm."},
      {".post_attention_layernorm.", ".pp_block.post_attention_layernorm."},
      {".self_attn.", ".pp_block.attn."},
      {".mlp.gate.", ".mlp.router."},
      {".mlp.", ".pp_block.mlp."},
      {".q_proj.", ".qkv_proj."},
      {".k_proj.", ".qkv_proj."},
      {".v_proj.", ".qkv_proj."},
      {".gate_proj.", ".gate_up_proj."},
      {".up_proj.", ".gate_up_proj."},
  }};
  std::string renamed = name;
  // All of a layer's experts are two tensors there.
  if (const std::size_t at = name.find(".mlp.experts."); at != std::string::npos) {
    renamed = name.substr(0, at) + ".mlp.experts.merged_" +
              (name.ends_with(".down_proj.weight") ? "down_proj" : "gate_up_proj");
  }
  for (const auto& [ours, theirs] : kRenamed) {
    const std::size_t at = renamed.find(ours);
    if (at != std::string::npos) renamed.replace(at, ours.size(), theirs);
  }
  return renamed;
}

}  // namespace anygrid
