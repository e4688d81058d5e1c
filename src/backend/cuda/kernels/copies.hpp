#pragma once

#include "backend/cuda/kernels/tensor.hpp"

namespace tilewise::cuda::kernel {

/// To the nearest values of the target's type. Strides of 0 make it a fill.
struct Copy {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    if (from.dtype != to.dtype) return to.store(site, from.load<double>(site));
    to.with_value(site, [&]<class T>(T& value) { value = from.from<T>(site)[0]; });
  }

  Tensor from;
  Tensor to;
};

/// Writes 1 to all of `found`, whose strides are 0, if a value is NaN.
struct FindNan {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    if (std::isnan(in.load(site))) found.store(site, 1.0F);
  }

  Tensor in;
  Tensor found;
};

/// One axis of a blur.
struct Smooth {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    Site tap = site;
    tap.at[axis] -= count / 2;
    float sum = 0;
    for (Index k = 0; k < count; ++k, ++tap.at[axis]) sum += weights[k] * in.load(tap);
    out.store(site, sum);
  }

  Tensor in;
  Tensor out;
  int axis;
  Pointer<float> weights;
  Index count;
};

}  // namespace tilewise::cuda::kernel
