#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

namespace tilewise::cuda::kernel {

/// A TapTable of a whole axis.
struct AxisTaps {
  Pointer<Tap> taps;
  Pointer<Index> starts;
};

/// A Resample or its gradient. A site is a value of the output.
struct Gather {
  enum class Kind {
    sum,
    maximum,
    places,
    sum_by_places,  ///< Of the taps whose place is the site's own.
  };

  /// Calls `visit` with each tap in the input, and with its weight along each axis.
  template <class Visit>
  TILEWISE_ANYWHERE void for_each_tap(const Site& site, Visit visit) const {
    const auto along = [&](int a, auto take) {
      for (Index i = axes[a].starts[site.at[a]]; i < axes[a].starts[site.at[a] + 1]; ++i) {
        const Tap tap = axes[a].taps[i];
        expect(is_backward || in.box[a].contains(tap.index), "a tap lies outside its input");
        if (in.box[a].contains(tap.index)) take(tap);
      }
    };
    along(kZ, [&](const Tap& z) {
      along(kY, [&](const Tap& y) {
        along(kX, [&](const Tap& x) {
          visit(site.with_pixel({z.index, y.index, x.index}), z.weight, y.weight, x.weight);
        });
      });
    });
  }

  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    bool has_taps = false;
    double sum = 0;  // A vast window's small terms must not be rounded away.
    float largest = -kInfinity;
    float place = -1;
    for_each_tap(site, [&](const Site& tap, float z, float y, float x) {
      const float value = in[tap];
      has_taps = true;
      if (kind == Kind::sum) sum += value * (z * y * x);
      if (kind == Kind::maximum) largest = lane::larger(largest, value);
      if (kind == Kind::places && value > largest) {
        largest = value;
        place = z + y + x;
      }
      if (kind == Kind::sum_by_places && places[tap] == z + y + x) sum += value;
    });
    const float result = kind == Kind::maximum ? largest : static_cast<float>(sum);
    out[site] = kind == Kind::places ? place : has_taps ? result : fill;
  }

  Tensor in, places, out;
  std::array<AxisTaps, 3> axes;
  Kind kind;
  bool is_backward;  ///< Then the input holds only some of the readers.
  float fill;
};

}  // namespace tilewise::cuda::kernel
