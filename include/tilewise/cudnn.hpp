#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tilewise/error.hpp"
#include "tilewise/options.hpp"

// What cuDNN's handles and descriptors point to.
struct cudnnContext;
struct cudnnTensorStruct;
struct cudnnFilterStruct;
struct cudnnConvolutionStruct;

namespace tilewise {

/// A cuDNN convolution that divides its batch into micro-batches, so that faster algorithms fit a
/// limit on the workspace. The method is that of Oyama, Ben-Nun, Hoefler and Matsuoka (2018).
///
/// The methods take cuDNN's arguments, without the descriptors and algorithm, and run on the
/// handle's stream. Only deterministic algorithms are used. Failures throw Error. One thread may
/// use it at a time.
class [[gnu::visibility("default")]] MicroBatchedConvolution {
 public:
  /// Times cuDNN's algorithms at each micro-batch size that the policy allows. This synchronises
  /// with the GPU, and briefly allocates memory there. The handle, `w` and `convolution` must
  /// outlive it.
  MicroBatchedConvolution(cudnnContext* handle, cudnnTensorStruct* x, cudnnFilterStruct* w,
                          cudnnConvolutionStruct* convolution, cudnnTensorStruct* y,
                          std::size_t workspace_limit, Policy policy = Policy::power_of_two);

  /// Returns the size of the `workspace` that each call needs, which is within the limit.
  std::size_t workspace_bytes() const;
  /// Returns a line for each of the three calls, with the sizes and algorithms of its
  /// micro-batches.
  std::string describe() const;

  /// Does the work of `cudnnConvolutionForward`.
  void forward(const void* alpha, const void* x, const void* w, void* workspace, const void* beta,
               void* y) const;
  /// Does the work of `cudnnConvolutionBackwardData`.
  void backward_data(const void* alpha, const void* w, const void* dy, void* workspace,
                     const void* beta, void* dx) const;
  /// Does the work of `cudnnConvolutionBackwardFilter`.
  void backward_filter(const void* alpha, const void* x, const void* dy, void* workspace,
                       const void* beta, void* dw) const;

 private:
  class [[gnu::visibility("hidden")]] Schedule;
  std::shared_ptr<const Schedule> schedule_;
};

}  // namespace tilewise
