#include <map>

#include "backend/cuda/layers/library_algorithms.hpp"

namespace tilewise::cuda {
namespace {

struct CudnnAlgorithm {
  ConvDirection product;
  int algorithm;
  Algorithm name;
  double speed;
  bool mixes_pixels = false;  // Its transforms spread a pixel's rounding error over others.
  bool is_unfused = false;    // Winograd, which for kernels beyond 3 x 3 loses too many digits.
};

// Algorithm 0 of both gradients, and algorithm 3 of the weight gradient, use atomics and are not
// deterministic.
constexpr CudnnAlgorithm kChoices[] = {
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, "cudnn-precomputed",
     0.65},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, "cudnn-implicit", 0.4},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_GEMM, "cudnn-gemm", 0.35},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, "cudnn-winograd", 0.9, true},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, "cudnn-winograd-unfused",
     0.8, true, true},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_FFT, "cudnn-fft", 0.3, true},
    {ConvDirection::forward, CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING, "cudnn-fft-tiling", 0.4, true},
    {ConvDirection::backward_data, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, "cudnn-data", 0.5},
    {ConvDirection::backward_data, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, "cudnn-data-winograd",
     0.9, true},
    {ConvDirection::backward_data, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING,
     "cudnn-data-fft-tiling", 0.3, true},
    {ConvDirection::backward_filter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, "cudnn-filter", 0.45},
    {ConvDirection::backward_filter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
     "cudnn-filter-winograd", 0.7, false, true},
    {ConvDirection::backward_filter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, "cudnn-filter-fft",
     0.3},
};

cudnnHandle_t cudnn_handle_of(Queue& queue) {
  if (queue.cudnn_handle) return queue.cudnn_handle.get();
  cudnnHandle_t handle = nullptr;
  cudnn().cudnnCreate(&handle);
  const std::shared_ptr<cudnnContext> held(handle, [&gpu = queue.gpu()](cudnnHandle_t own) {
    gpu.release([&] { cudnn().cudnnDestroy.unchecked(own); });
  });
  cudnn().cudnnSetStream(handle, queue.handle());
  return (queue.cudnn_handle = held).get();
}

// In float32 most algorithms want NCHW. The tensor cores want NHWC, but the weight gradient has
// ONNX's layout, and so stays in float32.
LibraryAlgorithm::Traits traits_of(const ConvProblem& problem, const CudnnAlgorithm& choice) {
  const bool is_gradient = problem.direction == ConvDirection::backward_filter;
  const DType dtype = is_gradient ? DType::f32 : compute_type_of(problem.precision);
  return {choice.name, choice.speed * speedup_of(problem.precision),         dtype,
          dtype,       !is_gradient && problem.precision != Precision::fp32, choice.is_unfused};
}

class CudnnEngine final : public LibraryAlgorithm {
 public:
  CudnnEngine(Queue& queue, const ConvProblem& problem, const CudnnAlgorithm& choice)
      : LibraryAlgorithm(traits_of(problem, choice)),
        queue_(queue),
        problem_(problem),
        algorithm_(choice.algorithm),
        first_axis_(problem.is_2d() ? kY : kZ) {
    std::vector<int> dims = {problem.y_channels, problem.x_channels / problem.groups};
    std::vector<int> strides;
    std::vector<int> dilations;
    for (const SlidingWindow& window : std::span(problem.window).subspan(first_axis_)) {
      dims.push_back(static_cast<int>(window.kernel));
      strides.push_back(static_cast<int>(window.stride));
      dilations.push_back(static_cast<int>(window.dilation));
    }
    cudnn().cudnnSetFilterNdDescriptor(w_.get(), type(),
                                       traits.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                                       static_cast<int>(dims.size()), dims.data());
    const std::vector<int> no_padding(strides.size());
    cudnn().cudnnSetConvolutionNdDescriptor(convolution_.get(), static_cast<int>(strides.size()),
                                            no_padding.data(), strides.data(), dilations.data(),
                                            CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    cudnn().cudnnSetConvolutionGroupCount(convolution_.get(), problem.groups);
    // The default would allow TF32.
    cudnn().cudnnSetConvolutionMathType(convolution_.get(), problem.precision == Precision::fp32
                                                                ? CUDNN_FMA_MATH
                                                                : CUDNN_TENSOR_OP_MATH);
  }

  std::optional<Index> workspace_bytes(Index samples, const Extent& y) override {
    const auto known = workspaces_.find({samples, y});
    if (known != workspaces_.end()) return known->second;
    constexpr Index kMostValues = std::numeric_limits<int>::max();
    std::optional<Index> bytes;
    if (samples *
            std::max(volume(x_for(y)) * problem_.x_channels, volume(y) * problem_.y_channels) <=
        kMostValues) {
      const Gpu::ScopedContext use(queue_.gpu());
      if (const std::optional<size_t> found = call_for(samples, y).workspace_bytes())
        bytes = static_cast<Index>(*found);
    }
    return workspaces_[{samples, y}] = bytes;
  }

  void run(Index samples, const Extent& y_extent, Address x, Address w, Address y,
           Address workspace, Index bytes) override {
    const Gpu::ScopedContext use(queue_.gpu());
    const float alpha = 1;
    const float beta = problem_.direction == ConvDirection::backward_filter ? 1 : 0;
    call_for(samples, y_extent)
        .run(&alpha, as_pointer(x), as_pointer(w), as_pointer(y), &beta, as_pointer(workspace),
             bytes);
  }

 private:
  cudnnDataType_t type() const {
    if (traits.operands == DType::f32) return CUDNN_DATA_FLOAT;
    return traits.operands == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  }
  Extent x_for(const Extent& y) const { return problem_.covered_by(Box::of(y)).extent(); }

  void describe_tensor(cudnnTensorDescriptor_t tensor, Index samples, Index channels,
                       const Extent& extent) const {
    const Strides strides = dense_strides(problem_, traits.channels_last, channels, extent);
    std::vector<Index> dims = {samples, channels};
    std::vector<Index> dim_strides = {strides.sample, strides.channel};
    if (problem_.is_2d()) {
      dims[0] *= extent[kZ];
      dim_strides[0] = strides.axes[kZ];
    }
    dims.insert(dims.end(), extent.begin() + first_axis_, extent.end());
    dim_strides.insert(dim_strides.end(), strides.axes.begin() + first_axis_, strides.axes.end());
    cudnn().cudnnSetTensorNdDescriptor(
        tensor, type(), static_cast<int>(dims.size()),
        std::vector<int>(dims.begin(), dims.end()).data(),
        std::vector<int>(dim_strides.begin(), dim_strides.end()).data());
  }

  CudnnCall call_for(Index samples, const Extent& y) const {
    describe_tensor(x_.get(), samples, problem_.x_channels, x_for(y));
    describe_tensor(y_.get(), samples, problem_.y_channels, y);
    return {cudnn_handle_of(queue_),
            problem_.direction,
            algorithm_,
            x_.get(),
            w_.get(),
            convolution_.get(),
            y_.get()};
  }

  static std::shared_ptr<cudnnTensorStruct> new_tensor() {
    return owned(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  }

  Queue& queue_;
  ConvProblem problem_;
  int algorithm_;
  int first_axis_;
  std::shared_ptr<cudnnTensorStruct> x_ = new_tensor();
  std::shared_ptr<cudnnTensorStruct> y_ = new_tensor();
  std::shared_ptr<cudnnFilterStruct> w_ =
      owned(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> convolution_ =
      owned(cudnn().cudnnCreateConvolutionDescriptor, cudnn().cudnnDestroyConvolutionDescriptor);
  std::map<std::pair<Index, Extent>, std::optional<Index>> workspaces_;
};

}  // namespace

LibraryAlgorithms cudnn_algorithms(Queue& queue, const ConvProblem& problem) {
  LibraryAlgorithms engines;
  for (const CudnnAlgorithm& choice : kChoices) {
    if (choice.is_unfused && problem.kernel() != Extent{1, 3, 3}) continue;
    // cuDNN does not show its tiles, so an outlier cannot be kept to its receptive field.
    if (choice.mixes_pixels && problem.precision == Precision::fp32) continue;
    if (choice.product == problem.direction)
      engines.push_back(std::make_shared<CudnnEngine>(queue, problem, choice));
  }
  return engines;
}

}  // namespace tilewise::cuda
