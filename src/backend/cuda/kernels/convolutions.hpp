#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/vectors.hpp"

// In a tensor of filters, a sample is an output channel, a position is a tap (a position in the
// kernel), and a channel is an input channel within the group.

namespace tilewise::cuda::kernel {

/// Copies some of a convolution's weights out of ONNX's layout, times the scale of their output
/// channel. Channels that only pad `out` are 0.
struct ArrangeFilters {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    if (element.n >= out_channels || element.c >= in_channels)
      return out.store_float(element, 0.0F);
    Index offset = element.n / out_per_group * group_stride +
                   element.n % out_per_group * out_stride + element.c * in_stride;
    for (int a = kZ; a <= kX; ++a) offset += element.at[a] * tap_strides[a];
    out.store_float(element, weights[offset] * scale[element.n]);
  }

  Pointer<float> weights;  ///< The first one that is copied.
  Pointer<float> scale;
  Tensor out;
  Index out_channels, in_channels, out_per_group;
  Index group_stride, out_stride, in_stride;
  Extent tap_strides;
};

/// One input's part in a convolution's sums, for a vector of output channels. What lies outside the
/// input is zero. The filters are float32, with their output channels adjacent and padded to whole
/// vectors.
struct DirectSum {
  TILEWISE_HOST_DEVICE Vector operator()(const ElementIndex& first) const {
    Vector sums{};
    if (out_per_group == 1 && filters.channels == 1) {  // It is depthwise.
      for_each_tap(first, first.c, [&](Address values, Pointer<float> weights) {
        const Vector x = load_vector(in.dtype, values, in.channels - first.c);
        const Vector w = load_vector(weights);
        sums = vector_of([&](int i) { return std::fma(x[i], w[i], sums[i]); });
      });
      return sums;
    }
    const Index end = std::min(first.c + kLanes, out_channels);
    for (Index group = first.c / out_per_group; group * out_per_group < end; ++group) {
      const Vector own = sums_of_group(first, group);
      const Index lane = group * out_per_group - first.c;
      sums = vector_of([&](int i) { return i >= lane ? own[i] : sums[i]; });
    }
    return sums;
  }

  /// Returns the sum of one channel, for float32 and one group.
  TILEWISE_NOINLINE float slow_path(ElementIndex element) const {
    float sum = 0;
    for_each_tap(element, 0, [&](Address values, Pointer<float> weights) {
      float part = 0;
      for (int c = 0; c < filters.channels; ++c, weights.address += filters.channel_stride)
        part = std::fma(Pointer<float>{values}[c], weights[0], part);
      sum += part;
    });
    return sum;
  }

  // Each tap is summed apart, which keeps the rounding error of wide layers low.
  TILEWISE_HOST_DEVICE Vector sums_of_group(const ElementIndex& first, Index group) const {
    Vector sums{};
    for_each_tap(first, group * filters.channels, [&](Address values, Pointer<float> weights) {
      Vector part{};
      for (int c = 0; c < filters.channels; c += kLanes, values += kLanes * in.channel_stride) {
        const Vector x = load_vector(in.dtype, values, filters.channels - c);
        for_each_lane([&](int k) {
          if (c + k >= filters.channels) return;
          const Vector w = load_vector(weights);
          part = vector_of([&](int i) { return std::fma(x[k], w[i], part[i]); });
          weights.address += filters.channel_stride;
        });
      }
      sums = vector_of([&](int i) { return sums[i] + part[i]; });
    });
    return sums;
  }

  /// Calls `visit` with the input from `channel` on, and the weights, of each tap inside the input.
  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each_tap(const ElementIndex& first, Index channel,
                                         Visit visit) const {
    const auto along = [&](int a, Address values, Address weights, auto inner) {
      Index at = window[a].input_index(first.at[a], 0);
      values += (at - in.box[a].begin) * in.stride[a];
      for (auto left = static_cast<int>(window[a].kernel); left > 0; --left) {
        if (in.box[a].contains(at)) inner(values, weights);
        at += window[a].dilation;
        values += window[a].dilation * in.stride[a];
        weights += filters.stride[a];
      }
    };
    const auto row = [&](Address values, Address weights) {
      along(kX, values, weights, [&](Address x, Address w) { visit(x, Pointer<float>{w}); });
    };
    along(kZ, in.address({first.n, in.box.origin(), channel}), filters.address({first.c}),
          [&](Address values, Address weights) { along(kY, values, weights, row); });
  }

  Tensor in;
  Tensor filters;
  std::array<SlidingWindow, 3> window;
  Index out_channels;
  Index out_per_group;
};

/// What follows a convolution's sums. The bias and the addend may be absent.
struct Epilogue {
  TILEWISE_HOST_DEVICE Vector operator()(const ElementIndex& first, const Vector& sums) const {
    const Vector shift = bias.address != 0 ? load_vector(bias + first.c) : Vector{};
    const Vector other = addend.data != 0 ? load_vector(addend, first) : Vector{};
    return vector_of([&](int i) {
      return activated(lane::apply_relu_clip(relu_clip, sums[i] + shift[i] + other[i]));
    });
  }
  /// A kernel that writes several single values calls this on all of them first, so that no load
  /// has to wait for a store. It needs a bias.
  TILEWISE_HOST_DEVICE float pre_activation(const ElementIndex& element, float sum) const {
    const float value = sum + bias[element.c];
    return lane::apply_relu_clip(relu_clip, addend.data != 0 ? value + addend[element] : value);
  }
  TILEWISE_HOST_DEVICE float activated(float value) const {
    return activates ? activate(value) : value;
  }
  TILEWISE_NOINLINE float activate(float value) const { return lane::activate(activation, value); }

  Pointer<float> bias;
  Tensor addend;
  ReluClip relu_clip;
  bool activates = false;
  Activation activation;
};

struct Convolve {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    store_vector(out, first, epilogue(first, direct_sum(first)));
  }
  DirectSum direct_sum;
  Tensor out;
  Epilogue epilogue;
};

/// Does what cuDNN has left of an epilogue. The sums are 0 if they are absent, and may be `out`.
struct ApplyEpilogue {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    store_vector(out, first, epilogue(first, sums.data != 0 ? load_vector(sums, first) : Vector{}));
  }
  Tensor sums;
  Tensor out;
  Epilogue epilogue;
};

/// Adds one tensor of filters to another, which may have another layout.
struct AddFilters {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    total[element] += part[element];
  }
  Tensor part, total;
};

/// Adds to a weight gradient. A thread computes one weight, of which `first` has the sample and
/// `second` the channel.
struct WeightGradient {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Index channel = element.n / first_per_group * total.channels + element.c;
    double sum = 0;
    for (Index i = 0; i < pixels.count(); ++i) {
      const ElementIndex pixel = pixels[i];
      Point at{};
      for (int a = kZ; a <= kX; ++a) at[a] = window[a].input_index(pixel.at[a], element.at[a]);
      if (second.contains(at))
        sum += first[pixel.with_channel(element.n)] * second[{pixel.n, at, channel}];
    }
    total[element] += static_cast<float>(sum);
  }
  Tensor first, second;
  IndexRange pixels;
  Tensor total;
  std::array<SlidingWindow, 3> window;
  Index first_per_group;  ///< The channels of `first` in a group.
};

}  // namespace tilewise::cuda::kernel
