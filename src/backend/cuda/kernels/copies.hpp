#pragma once

#include "backend/cuda/kernels/vectors.hpp"

namespace tilewise::cuda::kernel {

/// Converts to the nearest values of the target's type. Strides of 0 make it a fill.
struct Copy {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    if (from.dtype != to.dtype) return to.store(element, from.load<double>(element));
    to.with_value(element, [&]<class T>(T& value) { value = from.from<T>(element)[0]; });
  }

  Tensor from;
  Tensor to;
};

/// Copies between f32, f16 and bf16. Pixels and channels that the source lacks become 0.
struct CopyVectors {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const bool is_held = from.contains(first.at) && first.c < from.channels;
    store_vector(to, first, is_held ? load_vector(from, first) : Vector{});
  }

  Tensor from;
  Tensor to;
};

/// Writes 1 to all of `found`, whose strides are 0, if a value is NaN.
struct FindNan {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    if (std::isnan(in.load(element))) found.store(element, 1.0F);
  }

  Tensor in;
  Tensor found;
};

/// One axis of a blur.
struct BlurAxis {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    ElementIndex tap = element;
    tap.at[axis] -= count / 2;
    float sum = 0;
    for (Index k = 0; k < count; ++k, ++tap.at[axis]) sum += weights[k] * in.load(tap);
    out.store(element, sum);
  }

  Tensor in;
  Tensor out;
  int axis;
  Pointer<float> weights;
  Index count;
};

}  // namespace tilewise::cuda::kernel
