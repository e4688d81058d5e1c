#pragma once

#include <variant>
#include <vector>

#include "base/box.hpp"
#include "tilewise/options.hpp"

// Pooling, resizing and padding all make each output position from a few input positions, axis by
// axis. A map says which, in whole-image coordinates.

namespace tilewise {

struct Tap {
  Index index = 0;
  float weight = 1;
};

/// A sliding window along one axis.
struct SlidingWindow {
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad_begin = 0;
  Index pad_end = 0;

  constexpr Index span() const { return (kernel - 1) * dilation + 1; }
  /// Returns the input position under one tap of one window.
  constexpr Index input_index(Index out, Index tap) const {
    return out * stride - pad_begin + tap * dilation;
  }
  /// Returns how many whole windows fit into an input of this size and its padding.
  Index count(Index size) const {
    return floor_div(size + pad_begin + pad_end - span(), stride) + 1;
  }
  /// The positions under the windows of `out`, padding included.
  Interval covered_by(Interval out) const {
    return {out.begin * stride - pad_begin, (out.end - 1) * stride - pad_begin + span()};
  }
  /// The windows that reach into `in`, not clipped to the output's size.
  Interval covering(Interval in) const {
    return {ceil_div(in.begin + pad_begin - span() + 1, stride),
            floor_div(in.end - 1 + pad_begin, stride) + 1};
  }
};

struct PoolMap {
  SlidingWindow window;
  bool count_padding = false;
};

/// Output o lies at input position (o * slope + offset) / divisor. Integers settle ties exactly.
struct ResizeMap {
  /// `area` is adaptive pooling: the mean of all that lies between two outputs' positions.
  enum class Filter { nearest, linear, cubic, area };
  enum class Rounding { half_down, half_up, down, up };

  Index slope = 1;
  Index offset = 0;
  Index divisor = 1;
  Filter filter = Filter::nearest;
  Rounding rounding = Rounding::half_down;
  float cubic_a = -0.75F;
  bool exclude_outside = false;
};

/// Output o is input o - before. Here `reflect` does not repeat the edge, as in ONNX.
struct PadMap {
  Index before = 0;
  Border border = Border::constant;
};

/// The input positions that a range of outputs needs. Only circular padding gives a second range.
using InputRanges = std::array<Interval, 2>;

struct AxisMap {
  std::variant<PadMap, PoolMap, ResizeMap> rule;
  Index input_size = 1;
  Index output_size = input_size;
  double stride = 1;     ///< Pixels of the input for each of the output.
  bool flipped = false;  ///< The input is flipped before the rule, and the output after it.

  /// Appends the taps of one output position. There are none where constant padding applies.
  void append_taps(Index out, std::vector<Tap>& taps) const;
  InputRanges required_input(Interval out) const;
  /// Returns a range, within an output of this size, that holds every position with a tap in `in`.
  /// The map must not be flipped.
  Interval dependent_outputs(Interval in, Index size) const;
};

}  // namespace tilewise
