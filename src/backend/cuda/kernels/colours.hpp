#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// Each kernel is one colour operation (see `Recolour`). A thread computes one value of the result.

namespace tilewise::cuda::kernel {

template <class Change>
struct ColourOp {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const auto channel = [&](Index c) {
      const float value = in.load(element.with_channel(c));
      return rounds_first ? lane::rounded(value) : value;
    };
    if (element.c >= colours) return out.store(element, channel(element.c));
    out.store(element, lane::clamp(change(element, channel), range.low, range.high));
  }

  Tensor in;
  Tensor out;
  Index colours;
  bool rounds_first;
  colour::Range range;
  Change change;
};

struct ByRescale {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return lane::rescale(lines[element.c], channel(element.c));
  }
  Pointer<colour::Line> lines;
};

struct ByPower {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return lane::raise(channel(element.c), exponent, white);
  }
  float exponent;
  float white;
};

TILEWISE_HOST_DEVICE lane::Rgb rgb_of(auto channel) {
  return {{channel(0), channel(1), channel(2)}};
}

struct ByMatrix {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return lane::mix(matrix, rgb_of(channel)).of[element.c];
  }
  colour::Matrix matrix;
};

struct ByHue {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return lane::turn_hue(rgb_of(channel), sixths).of[element.c];
  }
  float sixths;
};

struct ByStains {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return lane::restain(stains, rgb_of(channel)).of[element.c];
  }
  colour::Stains stains;
};

struct ByNoise {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    const uint64_t key =
        colour::key_of(noise, element.at[kZ], element.at[kY], static_cast<int>(element.c));
    return channel(element.c) + static_cast<float>(noise.deviation) *
                                    lane::gaussian(key, static_cast<uint32_t>(element.at[kX]));
  }
  colour::Noise noise;
};

struct BySelect {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return channel(channels[element.c]);
  }
  Pointer<int> channels;
};

struct ByArgMax {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& /*element*/, auto channel) const {
    return lane::argmax_of(channels, channel);
  }
  int channels;
};

struct ByThreshold {
  TILEWISE_HOST_DEVICE float operator()(const ElementIndex& element, auto channel) const {
    return channel(element.c) > level ? 1 : 0;
  }
  float level;
};

using Rescale = ColourOp<ByRescale>;
using Gamma = ColourOp<ByPower>;
using Mix = ColourOp<ByMatrix>;
using Hue = ColourOp<ByHue>;
using Restain = ColourOp<ByStains>;
using Noise = ColourOp<ByNoise>;
using Select = ColourOp<BySelect>;
using ArgMax = ColourOp<ByArgMax>;
using Threshold = ColourOp<ByThreshold>;

/// See `colour::rescales_integers`.
struct RescaleIntegers {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const auto value = in.load<double>(element);
    out[element] = static_cast<float>(
        element.c < colours ? (value - zero[element.c]) * factor[element.c] : value);
  }

  Tensor in;
  Tensor out;
  Index colours;
  Pointer<double> zero;
  Pointer<double> factor;
};

}  // namespace tilewise::cuda::kernel
