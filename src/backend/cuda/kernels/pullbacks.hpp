#pragma once

#include "backend/comparison.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// The gradients of pointwise.hpp, and of losses. A site is a value of dx, unless it says otherwise.

namespace tilewise::cuda::kernel {

struct Unrectify {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    dx[site] = lane::unrectify(op, dy[site], y[site]);
  }
  Tensor dy, y, dx;
  Rectifier op;
};

struct Deactivate {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    dx[site] = dy[site] * lane::derivative(op, x[site]);
  }
  Tensor dy, x, dx;
  Activation op;
};

struct Unscale {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    dx[site] = dy[site] * (x[site] > 0 ? scale : negative_scale)[site.c];
  }
  Tensor dy, x, dx;
  Pointer<float> scale, negative_scale;
};

/// A site is a pixel.
struct Unnormalize {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    pull_back_pixel(op, dx.channels, dy.from(site), y.from(site), dx.from(site));
  }
  Tensor dy, y, dx;
  Softmax op;
};

/// A site is a value of dy.
struct UnpoolChannels {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const int group = dx.channels / dy.channels;
    const Site first = site.with_channel(site.c * group);
    pull_back_group(op, group, dy[site], x.from(first), dx.from(first));
  }
  Tensor dy, x, dx;
  ChannelPool op;
};

/// A site is a pixel.
struct Unarrange {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer out = dx.from(site);
    for (int c = 0; c < dx.channels; ++c) out[c] = 0;
    for (Index place = 0; place < volume(block); ++place) {
      Point at{};
      Index left = place;
      for (int a = kX; a >= kZ; left /= block[a--]) at[a] = site.at[a] * block[a] + left % block[a];
      const Pointer from = dy.from(site.with_pixel(at));
      for (int c = 0; c < dy.channels; ++c) out[channels[place * dy.channels + c]] += from[c];
    }
  }
  Tensor dy, dx;
  Extent block;
  Pointer<int> channels;
};

struct Unpeak {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer digits = peaks.first_of(site.n) + site.c;
    const Index number =
        static_cast<Index>(digits[0]) * Peak::kBase + static_cast<Index>(digits[dx.channels]);
    dx[site] = number == op.number_of(site.at) ? dy.first_of(site.n)[site.c] : 0;
  }
  Tensor dy, peaks, dx;
  Peak op;
};

/// A site is a group of a pixel's channels.
struct UnstandardizeGroups {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Site first = site.with_channel(site.c * group);
    unstandardize_group(group, epsilon, gain + first.c, dy.from(first), x.from(first),
                        dx.from(first));
  }
  Tensor dy, x, dx;
  int group;
  float epsilon;
  Pointer<float> gain;
};

struct UnstandardizeImage {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Index first = site.c / group * group;
    const auto gained = [&](Index offset) {
      const Pointer sums = products.first_of(site.n) + offset;
      double total = 0;
      for (Index c = first; c < first + group; ++c) total += sums[c] * gain[c];
      return static_cast<float>(total / group);
    };
    const Pointer mean = moments.first_of(site.n) + site.c;
    const float factor = mean[dx.channels];
    const float through_moments = gained(0) + factor * gained(dx.channels) * (x[site] - mean[0]);
    const float own_share = shares.data != 0 ? shares[site.with_channel(0)] : share;
    dx[site] = factor * (gain[site.c] * dy[site] - own_share * through_moments);
  }
  Tensor dy, x, moments, products, shares, dx;
  int group;
  float share;
  Pointer<float> gain;
};

/// A site is a pixel.
struct SlopeOfLoss {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    Comparison(criteria, scores.from(site), target.from(site))
        .write_gradient(tally.data != 0 ? tally.from(site) : Pointer<float>{}, dx.from(site));
  }
  Tensor scores, target, tally, dx;
  Criteria<Pointer<float>> criteria;
};

}  // namespace tilewise::cuda::kernel
