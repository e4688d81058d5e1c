#pragma once

#include "backend/common/pixel_loss.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/vectors.hpp"

// The gradients of pointwise.hpp, and of losses. A thread computes a value or a vector of dx,
// unless it says otherwise.

namespace tilewise::cuda::kernel {

struct ReluClipBackward {
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    const Vector given = load_vector(dy, first);
    const Vector made = load_vector(y, first);
    store_vector(dx, first,
                 vector_of([&](int i) { return lane::relu_clip_backward(op, given[i], made[i]); }));
  }
  Tensor dy, y, dx;
  ReluClip op;
};

struct ActivationBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    dx[element] = dy[element] * lane::derivative(op, x[element]);
  }
  Tensor dy, x, dx;
  Activation op;
};

struct ChannelAffineBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    dx[element] = dy[element] * (x[element] > 0 ? scale : negative_scale)[element.c];
  }
  Tensor dy, x, dx;
  Pointer<float> scale, negative_scale;
};

/// A thread computes a pixel.
struct SoftmaxBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    softmax_backward(op, dx.channels, dy.from(element), y.from(element), dx.from(element));
  }
  Tensor dy, y, dx;
  Softmax op;
};

/// A thread computes a value of dy.
struct ChannelPoolBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const int group = dx.channels / dy.channels;
    const ElementIndex first = element.with_channel(element.c * group);
    channel_pool_backward(op, group, dy[element], x.from(first), dx.from(first));
  }
  Tensor dy, x, dx;
  ChannelPool op;
};

/// A thread computes a pixel.
struct DepthToSpaceBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer out = dx.from(element);
    for (int c = 0; c < dx.channels; ++c) out[c] = 0;
    for (Index place = 0; place < volume(block); ++place) {
      Point at{};
      Index left = place;
      for (int a = kX; a >= kZ; left /= block[a--])
        at[a] = element.at[a] * block[a] + left % block[a];
      const Pointer from = dy.from(element.with_pixel(at));
      for (int c = 0; c < dy.channels; ++c) out[channels[place * dy.channels + c]] += from[c];
    }
  }
  Tensor dy, dx;
  Extent block;
  Pointer<int> channels;
};

/// `peaks` is GlobalArgMax's output: each maximum's index, as two digits in base `kBase`.
struct GlobalMaxBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer digits = peaks.first_of(element.n) + element.c;
    const Index number = static_cast<Index>(digits[0]) * GlobalArgMax::kBase +
                         static_cast<Index>(digits[dx.channels]);
    dx[element] = number == op.flat_index(element.at) ? dy.first_of(element.n)[element.c] : 0;
  }
  Tensor dy, peaks, dx;
  GlobalArgMax op;
};

/// A thread computes a group of a pixel's channels.
struct NormalizeGroupsBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const ElementIndex first = element.with_channel(element.c * group);
    normalization_backward(group, epsilon, gain + first.c, dy.from(first), x.from(first),
                           dx.from(first));
  }
  Tensor dy, x, dx;
  int group;
  float epsilon;
  Pointer<float> gain;
};

/// The gradient of a norm over the whole image. For each channel, `products` has the sum of dy, and
/// then that of dy times the normalised x. `share`, or `shares` under a mask, is a pixel's weight
/// in the mean.
struct NormalizeImageBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Index first = element.c / group * group;
    const auto gained = [&](Index offset) {
      const Pointer sums = products.first_of(element.n) + offset;
      double total = 0;
      for (Index c = first; c < first + group; ++c) total += sums[c] * gain[c];
      return static_cast<float>(total / group);
    };
    const Pointer mean = moments.first_of(element.n) + element.c;
    const float factor = mean[dx.channels];
    const float through_moments = gained(0) + factor * gained(dx.channels) * (x[element] - mean[0]);
    const float own_share = shares.data != 0 ? shares[element.with_channel(0)] : share;
    dx[element] = factor * (gain[element.c] * dy[element] - own_share * through_moments);
  }
  Tensor dy, x, moments, products, shares, dx;
  int group;
  float share;
  Pointer<float> gain;
};

/// A thread computes a pixel.
struct LossBackward {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    PixelLoss(loss_params, scores.from(element), target.from(element))
        .write_gradient(sums.data != 0 ? sums.from(element) : Pointer<float>{}, dx.from(element));
  }
  Tensor scores, target, sums, dx;
  LossParams<Pointer<float>> loss_params;
};

}  // namespace tilewise::cuda::kernel
