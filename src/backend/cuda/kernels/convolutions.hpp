#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace tilewise::cuda {

/// The types that cuDNN and cuBLAS are given.
enum class Real { fp32, fp16, bf16 };

#ifdef __CUDACC__
using Half = __half;
using Brain = __nv_bfloat16;
#else
using Half = _Float16;
using Brain = __bf16;
#endif

constexpr Index size_of(Real real) { return real == Real::fp32 ? 4 : 2; }

TILEWISE_ANYWHERE inline float load(Real real, Address address) {
  if (real == Real::fp32) return Pointer<float>{address}[0];
  return real == Real::fp16 ? static_cast<float>(Pointer<Half>{address}[0])
                            : static_cast<float>(Pointer<Brain>{address}[0]);
}

TILEWISE_ANYWHERE inline void store(Real real, Address address, float value) {
  if (real == Real::fp32) Pointer<float>{address}[0] = value;
  if (real == Real::fp16) Pointer<Half>{address}[0] = static_cast<Half>(value);
  if (real == Real::bf16) Pointer<Brain>{address}[0] = static_cast<Brain>(value);
}

namespace kernel {

/// A tensor of one of those types.
struct Operand {
  TILEWISE_ANYWHERE Address at(const Site& site) const { return tensor.from(site).address; }

  Tensor tensor;
  Real real = Real::fp32;
};

/// Weights, by ONNX's first axis, its second, and the tap. Strides are in bytes.
struct Filters {
  constexpr Address at(Index first, Index second, Index tap) const {
    return data + first * strides[0] + second * strides[1] + tap * strides[2];
  }

  Address data = 0;
  std::array<Index, 3> strides{};
  Real real = Real::fp32;
};

/// What one input adds to a convolution's sums. What lies outside it is zero.
struct Products {
  /// The input position under a tap, or none that the input holds.
  constexpr Index under(int axis, Index out, Index tap) const {
    const Window& along = window[axis];
    if (!transposed) return along.under(out, tap);
    const Index spread = out + along.pad_begin - tap * along.dilation;
    return spread % along.stride == 0 ? spread / along.stride : in.tensor.box[axis].end;
  }

  TILEWISE_ANYWHERE float operator()(const Site& site) const {
    const Index group = site.c / outs;
    const Interval channels = intersect(Interval{group * ins, (group + 1) * ins},
                                        {first_channel, first_channel + in.tensor.channels});
    if (channels.empty()) return 0;
    const Index step = filters.strides[transposed ? 0 : 1];
    float sum = 0;
    Index tap = 0;
    for (Index k = 0; k < window[kZ].kernel; ++k) {
      for (Index j = 0; j < window[kY].kernel; ++j) {
        for (Index i = 0; i < window[kX].kernel; ++i, ++tap) {
          const Point at = {under(kZ, site.at[kZ], k), under(kY, site.at[kY], j),
                            under(kX, site.at[kX], i)};
          if (!in.tensor.holds(at)) continue;
          Address value = in.at({site.n, at, channels.begin - first_channel});
          Address weight = transposed ? filters.at(channels.begin, site.c - group * outs, tap)
                                      : filters.at(site.c, channels.begin - group * ins, tap);
          float part = 0;
          for (Index c = channels.size(); c > 0;
               --c, value += in.tensor.channel_stride, weight += step)
            part = std::fma(load(in.real, value), load(filters.real, weight), part);
          sum += part;
        }
      }
    }
    return sum;
  }

  TILEWISE_APART float seldom(Site site) const { return (*this)(site); }

  Operand in;
  Index first_channel;  ///< Its place among the joined inputs.
  Filters filters;
  std::array<Window, 3> window;
  bool transposed;
  Index ins;  ///< The channels of a group, as is the next.
  Index outs;
};

/// What a convolution does to its sums. A kernel that ends several takes all through `rectified`
/// first, so that no load has to wait for a store.
struct Ending {
  TILEWISE_ANYWHERE float rectified(const Site& site, float sum) const {
    const float value = std::fma(sum, scale[site.c], bias[site.c]);
    return lane::rectify(rectifier, residual.data != 0 ? value + residual[site] : value);
  }
  TILEWISE_ANYWHERE float activated(float value) const {
    return activates ? activate(value) : value;
  }
  TILEWISE_APART float activate(float value) const { return lane::activate(activation, value); }

  Pointer<float> scale, bias;
  Tensor residual;
  Rectifier rectifier;
  bool activates;
  Activation activation;
};

/// One launch for each joined input. Between them, the output holds the sums so far.
struct Convolve {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const float sum = products(site) + (products.first_channel > 0 ? out[site] : 0);
    out[site] = is_last ? ending.activated(ending.rectified(site, sum)) : sum;
  }
  Products products;
  Tensor out;
  bool is_last;
  Ending ending;
};

/// Adds to a FilterGradient. A site's position is a tap, its sample is a channel of the second
/// input within a group, and its channel is one of the first input.
struct Correlate {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Index channel = site.c / firsts * seconds + site.n;
    double sum = 0;
    for (Index i = 0; i < pixels.count(); ++i) {
      const Site pixel = pixels[i];
      Point at{};
      for (int a = kZ; a <= kX; ++a) at[a] = window[a].under(pixel.at[a], site.at[a]);
      if (second.holds(at))
        sum += first[pixel.with_channel(site.c)] * second[{pixel.n, at, channel}];
    }
    Index weight = site.c * seconds + site.n;
    for (int a = kZ; a <= kX; ++a) weight = weight * window[a].kernel + site.at[a];
    weights[weight] += static_cast<float>(sum);
  }
  Tensor first, second;
  Sites pixels;
  Pointer<float> weights;
  std::array<Window, 3> window;
  Index firsts;  ///< The channels of a group, as is the next.
  Index seconds;
};

}  // namespace kernel
}  // namespace tilewise::cuda
