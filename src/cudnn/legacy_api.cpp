#include "cudnn/legacy_api.hpp"

namespace tilewise::cuda {

const LegacyCudnn& legacy_cudnn() {
  static const LegacyCudnn loaded;
  return loaded;
}

std::optional<size_t> CudnnCall::workspace_bytes() const {
  size_t bytes = 0;
  const auto ask = [&](const auto& query, auto... arguments) -> std::optional<size_t> {
    const cudnnStatus_t status = query.unchecked(handle, arguments..., &bytes);
    if (is_unsupported(status)) return std::nullopt;
    query.check(status);
    constexpr size_t kAbsurdBytes = size_t{1} << 40;  // Some algorithms' sums overflow.
    return bytes < kAbsurdBytes ? std::optional(bytes) : std::nullopt;
  };
  switch (direction) {
    case ConvDirection::forward:
      return ask(legacy_cudnn().cudnnGetConvolutionForwardWorkspaceSize, x, w, convolution, y,
                 static_cast<cudnnConvolutionFwdAlgo_t>(algorithm));
    case ConvDirection::backward_data:
      return ask(legacy_cudnn().cudnnGetConvolutionBackwardDataWorkspaceSize, w, y, convolution, x,
                 static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm));
    case ConvDirection::backward_filter: break;
  }
  return ask(legacy_cudnn().cudnnGetConvolutionBackwardFilterWorkspaceSize, x, y, convolution, w,
             static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm));
}

void CudnnCall::run(const void* alpha, void* x_data, void* w_data, void* y_data, const void* beta,
                    void* workspace, size_t bytes) const {
  switch (direction) {
    case ConvDirection::forward:
      return legacy_cudnn().cudnnConvolutionForward(
          handle, alpha, x, x_data, w, w_data, convolution,
          static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace, bytes, beta, y, y_data);
    case ConvDirection::backward_data:
      return legacy_cudnn().cudnnConvolutionBackwardData(
          handle, alpha, w, w_data, y, y_data, convolution,
          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), workspace, bytes, beta, x, x_data);
    case ConvDirection::backward_filter:
      return legacy_cudnn().cudnnConvolutionBackwardFilter(
          handle, alpha, x, x_data, y, y_data, convolution,
          static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm), workspace, bytes, beta, w,
          w_data);
  }
}

}  // namespace tilewise::cuda
