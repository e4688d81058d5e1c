#pragma once

#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/vectors.hpp"

namespace tilewise::cuda::kernel {

/// The filter taps of a whole axis, in device memory. See `TapTable`.
struct AxisTaps {
  Pointer<Tap> taps;
  Pointer<Index> starts;
};

/// A Resample or its gradient.
struct Gather {
  static constexpr bool kIsVectorized = true;

  enum class Kind {
    sum,
    maximum,
    indices,
    sum_by_indices,  ///< Sums the taps whose index is that of this element.
  };

  /// Calls `visit` with each tap along an axis that is in the input.
  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each_tap(int axis, const Point& at, Visit visit) const {
    const Index end = axes[axis].starts[at[axis] + 1];
    for (Index i = axes[axis].starts[at[axis]]; i < end; ++i) {
      const Tap tap = axes[axis].taps[i];
      expect(is_backward || in.box[axis].contains(tap.index), "a tap lies outside its input");
      if (in.box[axis].contains(tap.index)) visit(tap);
    }
  }

  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    switch (kind) {
      case Kind::sum: return run<Kind::sum>(first);
      case Kind::maximum: return run<Kind::maximum>(first);
      case Kind::indices: return run<Kind::indices>(first);
      case Kind::sum_by_indices: return run<Kind::sum_by_indices>(first);
    }
  }

  // Each row is summed apart, so that a vast window's small terms are not rounded away.
  template <Kind kKind>
  TILEWISE_HOST_DEVICE void run(const ElementIndex& first) const {
    bool has_taps = false;
    Vector sums{};
    Vector largest = vector_of([](int) { return -kInfinity; });
    Vector places = vector_of([](int) { return -1.0F; });
    for_each_tap(kZ, first.at, [&](const Tap& z) {
      for_each_tap(kY, first.at, [&](const Tap& y) {
        Vector row{};
        for_each_tap(kX, first.at, [&](const Tap& x) {
          const ElementIndex tap = first.with_pixel({z.index, y.index, x.index});
          const Vector values = load_vector(in, tap);
          const Vector chosen =
              kKind == Kind::sum_by_indices ? load_vector(indices, tap) : Vector{};
          const float place = z.weight + y.weight + x.weight;
          has_taps = true;
          for_each_lane([&](int i) {
            if (kKind == Kind::sum) row[i] += values[i] * (z.weight * y.weight * x.weight);
            if (kKind == Kind::sum_by_indices && chosen[i] == place) row[i] += values[i];
            if (kKind == Kind::maximum) largest[i] = lane::nan_max(largest[i], values[i]);
            if (kKind == Kind::indices && values[i] > largest[i]) {
              largest[i] = values[i];
              places[i] = place;
            }
          });
        });
        sums = vector_of([&](int i) { return sums[i] + row[i]; });
      });
    });
    if (kKind == Kind::indices) return store_vector(out, first, places);
    const Vector& results = kKind == Kind::maximum ? largest : sums;
    store_vector(out, first, vector_of([&](int i) { return has_taps ? results[i] : fill; }));
  }

  Tensor in, indices, out;
  std::array<AxisTaps, 3> axes;
  Kind kind;
  bool is_backward;  ///< The input then holds only some of the outputs that read this element.
  float fill;
};

}  // namespace tilewise::cuda::kernel
