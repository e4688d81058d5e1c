#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/tensor.hpp"

namespace tilewise::cuda::kernel {

/// The filter taps of a whole axis, in device memory. See `TapTable`.
struct AxisTaps {
  Pointer<Tap> taps;
  Pointer<Index> starts;
};

/// A Resample or its gradient. A thread computes a value of the output.
struct Gather {
  enum class Kind {
    sum,
    maximum,
    indices,
    sum_by_indices,  ///< Sums the taps whose index is that of this element.
  };

  /// Calls `visit` with each tap in the input, and with its weight along each axis.
  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each_tap(const ElementIndex& element, Visit visit) const {
    const auto along = [&](int a, auto take) {
      for (Index i = axes[a].starts[element.at[a]]; i < axes[a].starts[element.at[a] + 1]; ++i) {
        const Tap tap = axes[a].taps[i];
        expect(is_backward || in.box[a].contains(tap.index), "a tap lies outside its input");
        if (in.box[a].contains(tap.index)) take(tap);
      }
    };
    along(kZ, [&](const Tap& z) {
      along(kY, [&](const Tap& y) {
        along(kX, [&](const Tap& x) {
          visit(element.with_pixel({z.index, y.index, x.index}), z.weight, y.weight, x.weight);
        });
      });
    });
  }

  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    bool has_taps = false;
    double sum = 0;  // A vast window's small terms must not be rounded away.
    float largest = -kInfinity;
    float place = -1;
    for_each_tap(element, [&](const ElementIndex& tap, float z, float y, float x) {
      const float value = in[tap];
      has_taps = true;
      if (kind == Kind::sum) sum += value * (z * y * x);
      if (kind == Kind::maximum) largest = lane::nan_max(largest, value);
      if (kind == Kind::indices && value > largest) {
        largest = value;
        place = z + y + x;
      }
      if (kind == Kind::sum_by_indices && indices[tap] == z + y + x) sum += value;
    });
    const float result = kind == Kind::maximum ? largest : static_cast<float>(sum);
    out[element] = kind == Kind::indices ? place : has_taps ? result : fill;
  }

  Tensor in, indices, out;
  std::array<AxisTaps, 3> axes;
  Kind kind;
  bool is_backward;  ///< The input then holds only some of the outputs that read this element.
  float fill;
};

}  // namespace tilewise::cuda::kernel
