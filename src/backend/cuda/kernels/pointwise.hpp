#pragma once

#include "backend/common/across_channels.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// The layers that need no neighbours. A thread computes a value of the output, unless it says
// otherwise.

namespace tilewise::cuda::kernel {

struct ReluClipForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    out[element] = lane::apply_relu_clip(op, in[element]);
  }
  Tensor in, out;
  ReluClip op;
};

struct ActivationForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    out[element] = lane::activate(op, in[element]);
  }
  Tensor in, out;
  Activation op;
};

struct ChannelAffineForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const float x = in[element];
    out[element] = lane::apply_relu_clip(
        relu_clip, std::fma(x, (x < 0 ? negative_scale : scale)[element.c], shift[element.c]));
  }
  Tensor in, out;
  Pointer<float> scale, negative_scale, shift;
  ReluClip relu_clip;
};

struct BinaryForward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const auto value = [&](const Tensor& in) {
      return in[element.with_channel(in.channels > 1 ? element.c : 0)];
    };
    out[element] = lane::combine(op.kind, value(left), value(right));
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
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer mean = moments.from(element);
    out[element] = epilogue((in[element] - mean[0]) * mean[out.channels], element.c);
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
