#pragma once

#include "backend/across_channels.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// The layers that need no neighbours. A site is a value of the output, unless it says otherwise.

namespace tilewise::cuda::kernel {

struct Rectify {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    out[site] = lane::rectify(op, in[site]);
  }
  Tensor in, out;
  Rectifier op;
};

struct Activate {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    out[site] = lane::activate(op, in[site]);
  }
  Tensor in, out;
  Activation op;
};

struct Scale {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const float x = in[site];
    out[site] = std::fma(x, (x < 0 ? negative_scale : scale)[site.c], shift[site.c]);
  }
  Tensor in, out;
  Pointer<float> scale, negative_scale, shift;
};

struct Combine {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const auto value = [&](const Tensor& in) {
      return in[site.with_channel(in.channels > 1 ? site.c : 0)];
    };
    out[site] = lane::combine(op.kind, value(left), value(right));
  }
  Tensor left, right, out;
  Binary op;
};

struct Drop {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Dice dice = Dice(op.seed + site.n)[site.at[kZ]][site.at[kY]][site.at[kX]][site.c];
    out[site] = dropped(op, dice, in[site]);
  }
  Tensor in, out;
  Dropout op;
};

struct Rearrange {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    Point from{};
    Index place = 0;
    for (int a = kZ; a <= kX; ++a) {
      from[a] = site.at[a] / block[a];
      place = place * block[a] + site.at[a] % block[a];
    }
    out[site] = in[{site.n, from, channels[place * out.channels + site.c]}];
  }
  Tensor in, out;
  Extent block;
  Pointer<int> channels;
};

/// A site is a pixel.
struct Normalize {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer x = in.from(site);
    const Pointer y = out.from(site);
    const float largest = x[index_of_largest(x, in.channels)];
    float total = 0;
    for (int c = 0; c < in.channels; ++c) total += std::exp(x[c] - largest);
    for (int c = 0; c < in.channels; ++c)
      y[c] = op.logarithm ? x[c] - largest - std::log(total) : std::exp(x[c] - largest) / total;
  }
  Tensor in, out;
  Softmax op;
};

struct FindLargest {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    out[site] = static_cast<float>(index_of_largest(in.from(site), in.channels));
  }
  Tensor in, out;
};

struct PoolChannels {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const int group = in.channels / out.channels;
    const Pointer x = in.from(site.with_channel(site.c * group));
    double result = x[0];
    for (int k = 1; k < group; ++k)
      result = op.maximum ? lane::larger(static_cast<float>(result), x[k]) : result + x[k];
    out[site] = static_cast<float>(op.maximum ? result : result / group);
  }
  Tensor in, out;
  ChannelPool op;
};

/// What follows the division by the deviation.
struct Gains {
  TILEWISE_ANYWHERE float operator()(float x, Index c) const {
    return lane::rectify(rectifier, std::fma(x, gain[c], bias[c]));
  }
  Pointer<float> gain, bias;
  Rectifier rectifier;
};

struct StandardizeImage {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer mean = moments.from(site);
    out[site] = gains((in[site] - mean[0]) * mean[out.channels], site.c);
  }
  Tensor in, moments, out;
  Gains gains;
};

/// A site is a group of a pixel's channels.
struct StandardizeGroups {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Site first = site.with_channel(site.c * group);
    const Pointer x = in.from(first);
    double sum = 0;
    for (int k = 0; k < group; ++k) sum += x[k];
    const auto mean = static_cast<float>(sum / group);
    double squares = 0;
    for (int k = 0; k < group; ++k) squares += (x[k] - mean) * (x[k] - mean);
    const float factor = 1 / std::sqrt(static_cast<float>(squares / group) + epsilon);
    for (int k = 0; k < group; ++k) out.from(first)[k] = gains((x[k] - mean) * factor, first.c + k);
  }
  Tensor in, out;
  int group;
  float epsilon;
  Gains gains;
};

}  // namespace tilewise::cuda::kernel
