#include "backend/cuda/libraries/cudnn.hpp"

std::string describe(cudnnStatus_t status) {
  const decltype(&cudnnGetErrorString) name =
      tilewise::cuda::cudnn().library["cudnnGetErrorString"];
  return name(status);
}

namespace tilewise::cuda {

bool is_unsupported(cudnnStatus_t status) {
  if (status >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
      status <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE)
    return status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
  const int category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
}

const Cudnn& cudnn() {
  static const Cudnn loaded;
  return loaded;
}

}  // namespace tilewise::cuda
