#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace tilewise::cuda {

#ifdef __CUDACC__
using Half = __half;
using BFloat16 = __nv_bfloat16;
#else
using Half = _Float16;
using BFloat16 = __bf16;
#endif

/// Loads one of the types that cuDNN and cuBLAS are given: f32, f16 or bf16.
TILEWISE_HOST_DEVICE inline float load(DType type, Address address) {
  if (type == DType::f32) return Pointer<float>{address}[0];
  return type == DType::f16 ? static_cast<float>(Pointer<Half>{address}[0])
                            : static_cast<float>(Pointer<BFloat16>{address}[0]);
}

TILEWISE_HOST_DEVICE inline void store(DType type, Address address, float value) {
  if (type == DType::f32) Pointer<float>{address}[0] = value;
  if (type == DType::f16) Pointer<Half>{address}[0] = static_cast<Half>(value);
  if (type == DType::bf16) Pointer<BFloat16>{address}[0] = static_cast<BFloat16>(value);
}

namespace kernel {

/// A tensor of f32, f16 or bf16.
struct Operand {
  TILEWISE_HOST_DEVICE Address at(const ElementIndex& element) const {
    return tensor.from(element).address;
  }

  Tensor tensor;
  DType type = DType::f32;
};

/// Weights, indexed by ONNX's first axis, its second, and the tap: the position in the kernel.
/// Strides are in bytes.
struct Filters {
  constexpr Address at(Index first, Index second, Index tap) const {
    return data + first * strides[0] + second * strides[1] + tap * strides[2];
  }

  Address data = 0;
  std::array<Index, 3> strides{};
  DType type = DType::f32;
};

/// One input's contribution to a convolution's sums. What lies outside the input is zero.
struct DirectSum {
  /// Returns the input position that a tap reads, or one outside the input if it reads none.
  constexpr Index input_position(int axis, Index out, Index tap) const {
    const SlidingWindow& along = window[axis];
    if (!transposed) return along.input_index(out, tap);
    const Index spread = out + along.pad_begin - tap * along.dilation;
    return spread % along.stride == 0 ? spread / along.stride : in.tensor.box[axis].end;
  }

  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element) const {
    const Index group = element.c / out_per_group;
    const Interval channels = intersect(Interval{group * in_per_group, (group + 1) * in_per_group},
                                        {first_channel, first_channel + in.tensor.channels});
    if (channels.empty()) return 0;
    const Index weight_stride = filters.strides[transposed ? 0 : 1];
    float sum = 0;
    Index tap = 0;
    for (Index k = 0; k < window[kZ].kernel; ++k) {
      for (Index j = 0; j < window[kY].kernel; ++j) {
        for (Index i = 0; i < window[kX].kernel; ++i, ++tap) {
          const Point at = {input_position(kZ, element.at[kZ], k),
                            input_position(kY, element.at[kY], j),
                            input_position(kX, element.at[kX], i)};
          if (!in.tensor.contains(at)) continue;
          Address value = in.at({element.n, at, channels.begin - first_channel});
          Address weight = transposed
                               ? filters.at(channels.begin, element.c - group * out_per_group, tap)
                               : filters.at(element.c, channels.begin - group * in_per_group, tap);
          float part = 0;
          for (Index c = channels.size(); c > 0;
               --c, value += in.tensor.channel_stride, weight += weight_stride)
            part = std::fma(load(in.type, value), load(filters.type, weight), part);
          sum += part;
        }
      }
    }
    return sum;
  }

  TILEWISE_NOINLINE float slow_path(ElementIndex element) const { return (*this)(element); }

  Operand in;
  Index first_channel;  ///< Its offset among the concatenated inputs.
  Filters filters;
  std::array<SlidingWindow, 3> window;
  bool transposed;
  Index in_per_group;  ///< The input channels of a group.
  Index out_per_group;
};

/// The scale, bias, residual and activation that are fused after a convolution. A kernel that
/// writes several values calls `pre_activation` on all of them first, so that no load has to wait
/// for a store.
struct Epilogue {
  TILEWISE_HOST_DEVICE float pre_activation(const ElementIndex& element, float sum) const {
    const float value = std::fma(sum, scale[element.c], bias[element.c]);
    return lane::apply_relu_clip(relu_clip, residual.data != 0 ? value + residual[element] : value);
  }
  TILEWISE_HOST_DEVICE float activated(float value) const {
    return activates ? activate(value) : value;
  }
  TILEWISE_NOINLINE float activate(float value) const { return lane::activate(activation, value); }

  Pointer<float> scale, bias;
  Tensor residual;
  ReluClip relu_clip;
  bool activates;
  Activation activation;
};

/// One launch for each concatenated input. Between them, the output holds the partial sums.
struct Convolve {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const float sum = direct_sum(element) + (direct_sum.first_channel > 0 ? out[element] : 0);
    out[element] = is_last ? epilogue.activated(epilogue.pre_activation(element, sum)) : sum;
  }
  DirectSum direct_sum;
  Tensor out;
  bool is_last;
  Epilogue epilogue;
};

/// Adds to a weight gradient. An element's position is a tap, its sample is a channel of the second
/// input within a group, and its channel is one of the first input.
struct WeightGradient {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Index channel = element.c / first_per_group * second_per_group + element.n;
    double sum = 0;
    for (Index i = 0; i < pixels.count(); ++i) {
      const ElementIndex pixel = pixels[i];
      Point at{};
      for (int a = kZ; a <= kX; ++a) at[a] = window[a].input_index(pixel.at[a], element.at[a]);
      if (second.contains(at))
        sum += first[pixel.with_channel(element.c)] * second[{pixel.n, at, channel}];
    }
    Index weight = element.c * second_per_group + element.n;
    for (int a = kZ; a <= kX; ++a) weight = weight * window[a].kernel + element.at[a];
    weights[weight] += static_cast<float>(sum);
  }
  Tensor first, second;
  IndexRange pixels;
  Pointer<float> weights;
  std::array<SlidingWindow, 3> window;
  Index first_per_group;  ///< The channels of `first` in a group.
  Index second_per_group;
};

}  // namespace kernel
}  // namespace tilewise::cuda
