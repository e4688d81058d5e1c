#pragma once

#include <cudnn.h>

#include <memory>
#include <optional>

#include "backend/cuda/libraries/function.hpp"

std::string describe(cudnnStatus_t status);

namespace tilewise::cuda {

// cuDNN 9 calls these deprecated. They are the ones that name algorithms and their workspaces.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct Cudnn {
  SharedLibrary library = load_library(TILEWISE_CUDNN_LIBRARY, "networks need it; install cuDNN 9");
  TILEWISE_FUNCTION(cudnnCreate);
  TILEWISE_FUNCTION(cudnnDestroy);
  TILEWISE_FUNCTION(cudnnSetStream);
  TILEWISE_FUNCTION(cudnnCreateTensorDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyTensorDescriptor);
  TILEWISE_FUNCTION(cudnnSetTensorNdDescriptor);
  TILEWISE_FUNCTION(cudnnGetTensorNdDescriptor);
  TILEWISE_FUNCTION(cudnnCreateFilterDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyFilterDescriptor);
  TILEWISE_FUNCTION(cudnnSetFilterNdDescriptor);
  TILEWISE_FUNCTION(cudnnCreateConvolutionDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyConvolutionDescriptor);
  TILEWISE_FUNCTION(cudnnSetConvolutionNdDescriptor);
  TILEWISE_FUNCTION(cudnnSetConvolutionGroupCount);
  TILEWISE_FUNCTION(cudnnSetConvolutionMathType);
  TILEWISE_FUNCTION(cudnnGetConvolutionMathType);
  TILEWISE_FUNCTION(cudnnGetConvolutionForwardWorkspaceSize);
  TILEWISE_FUNCTION(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TILEWISE_FUNCTION(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TILEWISE_FUNCTION(cudnnFindConvolutionForwardAlgorithm);
  TILEWISE_FUNCTION(cudnnFindConvolutionBackwardDataAlgorithm);
  TILEWISE_FUNCTION(cudnnFindConvolutionBackwardFilterAlgorithm);
  TILEWISE_FUNCTION(cudnnConvolutionForward);
  TILEWISE_FUNCTION(cudnnConvolutionBackwardData);
  TILEWISE_FUNCTION(cudnnConvolutionBackwardFilter);
};
#pragma GCC diagnostic pop

const Cudnn& cudnn();

/// Owns what a pair of cuDNN's functions create and destroy.
template <class Object>
std::shared_ptr<Object> owned(const Function<cudnnStatus_t(Object**)>& create,
                              const Function<cudnnStatus_t(Object*)>& destroy) {
  Object* object = nullptr;
  create(&object);
  return {object, destroy.unchecked};
}

/// The three directions of a convolution take x and w, w and dy, and x and dy.
enum class ConvDirection { forward, backward_data, backward_filter };

/// One call of a convolution, in any direction.
struct CudnnCall {
  /// Returns nothing if the algorithm cannot make this call.
  std::optional<size_t> workspace_bytes() const;
  /// Writes the direction's output. `alpha` and `beta` point to a float, or for doubles to a
  /// double.
  void run(const void* alpha, void* x_data, void* w_data, void* y_data, const void* beta,
           void* workspace, size_t bytes) const;

  cudnnHandle_t handle;
  ConvDirection direction;
  int algorithm;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t convolution;
  cudnnTensorDescriptor_t y;
};

}  // namespace tilewise::cuda
