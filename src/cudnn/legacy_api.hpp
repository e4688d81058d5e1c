#pragma once

#include <memory>
#include <optional>

#include "backend/cuda/libraries/cudnn.hpp"

namespace tilewise::cuda {

// cuDNN 9 calls these deprecated. They take the descriptors that callers' programs have.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct LegacyCudnn {
  const SharedLibrary& library = cudnn().library;
  TILEWISE_FUNCTION(cudnnCreateTensorDescriptor);
  TILEWISE_FUNCTION(cudnnDestroyTensorDescriptor);
  TILEWISE_FUNCTION(cudnnSetTensorNdDescriptor);
  TILEWISE_FUNCTION(cudnnGetTensorNdDescriptor);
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

const LegacyCudnn& legacy_cudnn();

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
