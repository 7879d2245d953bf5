#include "../cudnn_graphs.hpp"

namespace anygrid::cuda {

CudnnSearch find_cudnn(Queue& /*queue*/) {
  return {nullptr, "built without cuDNN's front end"};
}

}  // namespace anygrid::cuda
