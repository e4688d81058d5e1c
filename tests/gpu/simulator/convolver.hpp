#pragma once

#include <optional>

#include "machine.hpp"

struct cudnnContext {
  CUstream stream = nullptr;
};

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
  /// Returns the result, with its channels first. The address of that operand is ignored.
  std::vector<double> sums(Address x_data, Address w_data, Address y_data) const;
  void run(float alpha, Address x_data, Address w_data, Address y_data, float beta) const;

  Result result;
  int algorithm;
  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnConvolutionStruct layer;
  cudnnTensorStruct y;
};

template <class Body>
cudnnStatus_t cudnn_call(Body body, bool needs_context = false) {
  return call(CUDNN_STATUS_INTERNAL_ERROR, body, needs_context);
}

std::array<int, 5> five_of(int axes, const int* values);
// These two have the values with their channels first.
std::vector<double> gathered(const cudnnTensorStruct& tensor, Address data, bool as_tensor_cores);
void scatter(const std::vector<double>& values, const cudnnTensorStruct& tensor, Address data);

/// The strides of a tensor with no gaps.
std::array<int, 5> packed_strides(const std::array<int, 5>& sides, cudnnTensorFormat_t format);

}  // namespace tilewise::cuda
