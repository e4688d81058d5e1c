#pragma once

#include "backend/common/across_channels.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/vectors.hpp"

// The layers that need no neighbours. A thread computes a value or a vector of the output, unless
// it says otherwise.

namespace tilewise::cuda::kernel {

struct ReluClipForward {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const Vector x = load_vector(in, first);
    store_vector(out, first, vector_of([&](int i) { return lane::apply_relu_clip(op, x[i]); }));
  }
  Tensor in, out;
  ReluClip op;
};

struct ActivationForward {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const Vector x = load_vector(in, first);
    store_vector(out, first, vector_of([&](int i) { return activate(x[i]); }));
  }
  TILEWISE_NOINLINE float activate(float x) const { return lane::activate(op, x); }
  Tensor in, out;
  Activation op;
};

struct ChannelAffineForward {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const Vector x = load_vector(in, first);
    const Vector above = load_vector(scale + first.c);
    const Vector below = load_vector(negative_scale + first.c);
    const Vector added = load_vector(shift + first.c);
    store_vector(out, first, vector_of([&](int i) {
                   return lane::apply_relu_clip(
                       relu_clip, std::fma(x[i], x[i] < 0 ? below[i] : above[i], added[i]));
                 }));
  }
  Tensor in, out;
  Pointer<float> scale, negative_scale, shift;
  ReluClip relu_clip;
};

struct BinaryForward {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const auto load = [&](const Tensor& in) {
      const Vector x = load_vector(in, first.with_channel(in.channels > 1 ? first.c : 0));
      return vector_of([&](int i) { return in.channels > 1 ? x[i] : x[0]; });
    };
    const Vector a = load(left);
    const Vector b = load(right);
    store_vector(out, first, vector_of([&](int i) { return lane::combine(op.kind, a[i], b[i]); }));
  }
  Tensor left, right, out;
  Binary op;
};

struct DropoutForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const RandomKey key =
        RandomKey(op.seed + element.n)[element.at[kZ]][element.at[kY]][element.at[kX]][element.c];
    out[element] = dropout(op, key, in[element]);
  }
  Tensor in, out;
  Dropout op;
};

struct DepthToSpaceForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    Point from{};
    Index place = 0;
    for (int a = kZ; a <= kX; ++a) {
      from[a] = element.at[a] / block[a];
      place = place * block[a] + element.at[a] % block[a];
    }
    out[element] = in[{element.n, from, channels[place * out.channels + element.c]}];
  }
  Tensor in, out;
  Extent block;
  Pointer<int> channels;
};

/// A thread computes a pixel.
struct SoftmaxForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer x = in.from(element);
    const Pointer y = out.from(element);
    const float largest = x[argmax(x, in.channels)];
    float total = 0;
    for (int c = 0; c < in.channels; ++c) total += std::exp(x[c] - largest);
    for (int c = 0; c < in.channels; ++c)
      y[c] = op.logarithm ? x[c] - largest - std::log(total) : std::exp(x[c] - largest) / total;
  }
  Tensor in, out;
  Softmax op;
};

struct ArgMaxForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    out[element] = static_cast<float>(argmax(in.from(element), in.channels));
  }
  Tensor in, out;
};

struct ChannelPoolForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const int group = in.channels / out.channels;
    const Pointer x = in.from(element.with_channel(element.c * group));
    double result = x[0];
    for (int k = 1; k < group; ++k)
      result = op.maximum ? lane::nan_max(static_cast<float>(result), x[k]) : result + x[k];
    out[element] = static_cast<float>(op.maximum ? result : result / group);
  }
  Tensor in, out;
  ChannelPool op;
};

/// The scale, bias and ReLU that follow a norm's division by the standard deviation.
struct NormalizeEpilogue {
  TILEWISE_HOST_DEVICE float operator()(float x, Index c) const {
    return lane::apply_relu_clip(relu_clip, std::fma(x, gain[c], bias[c]));
  }
  Pointer<float> gain, bias;
  ReluClip relu_clip;
};

struct NormalizeImage {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const Vector x = load_vector(in, first);
    const Vector mean = load_vector(moments, first);
    const Vector factor = load_vector(moments, first.with_channel(out.channels + first.c));
    store_vector(out, first, vector_of([&](int i) {
                   return epilogue((x[i] - mean[i]) * factor[i], first.c + i);
                 }));
  }
  Tensor in, moments, out;
  NormalizeEpilogue epilogue;
};

/// A thread computes a group of a pixel's channels.
struct NormalizeGroups {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const ElementIndex first = element.with_channel(element.c * group);
    const Pointer x = in.from(first);
    double sum = 0;
    for (int k = 0; k < group; ++k) sum += x[k];
    const auto mean = static_cast<float>(sum / group);
    double squares = 0;
    for (int k = 0; k < group; ++k) squares += (x[k] - mean) * (x[k] - mean);
    const float factor = 1 / std::sqrt(static_cast<float>(squares / group) + epsilon);
    for (int k = 0; k < group; ++k)
      out.from(first)[k] = epilogue((x[k] - mean) * factor, first.c + k);
  }
  Tensor in, out;
  int group;
  float epsilon;
  NormalizeEpilogue epilogue;
};

}  // namespace tilewise::cuda::kernel
