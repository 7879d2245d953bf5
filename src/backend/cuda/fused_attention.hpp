#pragma once

#include "cudnn_graphs.hpp"

/// Attention by cuDNN's fused kernels.
namespace anygrid::cuda {

/// Whether they are meant for this type, shape and mask.
bool suits_fused_attention(const Attention& attention);

/// Builds the graphs of both passes. Returns cuDNN's reason for refusing one, or nothing.
std::string build_fused_attention(CudnnGraphs& graphs, const Attention& attention);

void fused_attention(Queue& queue, CudnnGraphs& graphs, const Attention& attention);
void fused_attention_backward(Queue& queue, CudnnGraphs& graphs, Tensor dqkv, Tensor dout,
                              const Attention& attention);

}  // namespace anygrid::cuda
