#pragma once

#include <optional>

#include "machine.hpp"

// Tensors and filters are held with five axes: a 2-D one is one plane deep.
struct cudnnTensorStruct {
  cudnnDataType_t type{};
  int axes = 0;
  std::array<int, 5> sides{};
  std::array<int, 5> strides{};
};

struct cudnnFilterStruct : cudnnTensorStruct {
  cudnnTensorFormat_t format{};
};

struct cudnnConvolutionStruct {
  int axes = 0;
  std::array<tilewise::SlidingWindow, 3> windows;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace tilewise::cuda {

/// One call of one of cuDNN's convolutions, with the limits that its documentation gives them.
struct Convolver {
  enum class Result { y, x, w };
  enum class Family { implicit, atomic, gemm, winograd, unfused, fft, none };

  static int algorithms(Result result);
  Family family() const;
  /// Nothing if the algorithm does not support the call. Aborts if the descriptors disagree.
  std::optional<size_t> workspace_bytes() const;
  void run(float alpha, Address x_data, Address w_data, Address y_data, float beta) const;

  Result result;
  int algorithm;
  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnConvolutionStruct layer;
  cudnnTensorStruct y;
};

/// The strides of a tensor with no gaps.
std::array<int, 5> packed_strides(const std::array<int, 5>& sides, cudnnTensorFormat_t format);

}  // namespace tilewise::cuda
