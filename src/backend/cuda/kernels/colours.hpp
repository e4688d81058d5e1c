#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// Each kernel is one step of a Recolour. A site is a value of its result.

namespace tilewise::cuda::kernel {

template <class Change>
struct ColourStep {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const auto channel = [&](Index c) {
      const float value = in.load(site.with_channel(c));
      return rounds_first ? lane::rounded(value) : value;
    };
    if (site.c >= colours) return out.store(site, channel(site.c));
    out.store(site, lane::clamp(change(site, channel), range.low, range.high));
  }

  Tensor in;
  Tensor out;
  Index colours;
  bool rounds_first;
  colour::Range range;
  Change change;
};

struct ByLines {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return lane::rescale(lines[site.c], channel(site.c));
  }
  Pointer<colour::Line> lines;
};

struct ByPower {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return lane::raise(channel(site.c), exponent, white);
  }
  float exponent;
  float white;
};

TILEWISE_ANYWHERE lane::Rgb rgb_of(auto channel) { return {{channel(0), channel(1), channel(2)}}; }

struct ByMatrix {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return lane::mix(matrix, rgb_of(channel)).of[site.c];
  }
  colour::Matrix matrix;
};

struct ByHue {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return lane::turn_hue(rgb_of(channel), sixths).of[site.c];
  }
  float sixths;
};

struct ByStains {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return lane::restain(stains, rgb_of(channel)).of[site.c];
  }
  colour::Stains stains;
};

struct ByNoise {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    const uint64_t key = colour::key_of(noise, site.at[kZ], site.at[kY], static_cast<int>(site.c));
    return channel(site.c) + static_cast<float>(noise.deviation) *
                                 lane::gaussian(key, static_cast<uint32_t>(site.at[kX]));
  }
  colour::Noise noise;
};

struct ByChoice {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return channel(channels[site.c]);
  }
  Pointer<int> channels;
};

struct ByLargest {
  TILEWISE_ANYWHERE float operator()(const Site& /*site*/, auto channel) const {
    return lane::largest_of(channels, channel);
  }
  int channels;
};

struct ByLevel {
  TILEWISE_ANYWHERE float operator()(const Site& site, auto channel) const {
    return channel(site.c) > level ? 1 : 0;
  }
  float level;
};

using Rescale = ColourStep<ByLines>;
using Gamma = ColourStep<ByPower>;
using Mix = ColourStep<ByMatrix>;
using Hue = ColourStep<ByHue>;
using Restain = ColourStep<ByStains>;
using Noise = ColourStep<ByNoise>;
using Select = ColourStep<ByChoice>;
using Largest = ColourStep<ByLargest>;
using Above = ColourStep<ByLevel>;

/// See `colour::rescales_integers`.
struct RescaleIntegers {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const auto value = in.load<double>(site);
    out[site] =
        static_cast<float>(site.c < colours ? (value - zero[site.c]) * factor[site.c] : value);
  }

  Tensor in;
  Tensor out;
  Index colours;
  Pointer<double> zero;
  Pointer<double> factor;
};

}  // namespace tilewise::cuda::kernel
