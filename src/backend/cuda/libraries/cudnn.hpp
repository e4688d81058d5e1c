#pragma once

#include <cudnn.h>

#include "backend/cuda/libraries/function.hpp"

std::string describe(cudnnStatus_t status);

namespace tilewise::cuda {

struct Cudnn {
  SharedLibrary library = load_library(TILEWISE_CUDNN_LIBRARY, "networks need it; install cuDNN 9");
  TILEWISE_FUNCTION(cudnnCreate);
  TILEWISE_FUNCTION(cudnnSetStream);
  TILEWISE_FUNCTION(cudnnBackendCreateDescriptor);
  TILEWISE_FUNCTION(cudnnBackendDestroyDescriptor);
  TILEWISE_FUNCTION(cudnnBackendSetAttribute);
  TILEWISE_FUNCTION(cudnnBackendGetAttribute);
  TILEWISE_FUNCTION(cudnnBackendFinalize);
  TILEWISE_FUNCTION(cudnnBackendExecute);
};

const Cudnn& cudnn();
/// Whether a status is about the call, and not about the installation.
bool is_unsupported(cudnnStatus_t status);

}  // namespace tilewise::cuda
