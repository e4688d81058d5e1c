// Takes a square of pixels to a scheme's points, for a layer and for its filter's gradient. Highway
// compiles this once for each instruction set.

#if defined(TILEWISE_SQUARES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_SQUARES_INL
#undef TILEWISE_SQUARES_INL
#else
#define TILEWISE_SQUARES_INL
#endif

#include "backend/cpu/schemes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// Where a square's points go. Strides are in floats.
struct Points {
  float* first;
  Index point_stride;
  Index vector_stride;  ///< Between vectors of channels.
};

/// A patch of the input, or with `kIsTile`, a tile of the output's gradient.
template <class S, bool kIsTile = false>
class Square {
 public:
  /// What lies past the view counts as 0.
  static void transform(const View& view, const Point& corner, const Points& points) {
    constexpr Index kFloatBytes = sizeof(float);
    const Box square = Box::at(corner, {1, kSide, kSide});
    const bool is_inside = view.box.contains(square);
    const auto [z, y, x] = corner;
    float* to = points.first;
    for (Index c = 0; c < view.channels; c += kLanes, to += points.vector_stride) {
      if (!is_inside) {
        of_padded_vector(view, square, c, to, points.point_stride);
        continue;
      }
      const Index left = view.channels - c;
      (left >= kLanes ? of_vector<true> : of_vector<false>)(view.at<float>(z, y, x) + c, left,
                                                            view.stride[kY] / kFloatBytes,
                                                            view.stride[kX] / kFloatBytes, to,
                                                            points.point_stride);
    }
  }

 private:
  static constexpr Index kSide = kIsTile ? S::kTile : S::kPatch;

  template <class Get, class Put>
  static HWY_INLINE void along_axis(Get get, Put put) {
    if constexpr (kIsTile) S::back_to_points(get, put);
    if constexpr (!kIsTile) S::to_points(get, put);
  }

  // `kWhole` promises that the channels fill the vector.
  template <bool kWhole>
  static HWY_NOINLINE HWY_FLATTEN void of_vector(const float* from, Index channels,
                                                 Index row_stride, Index pixel_stride, float* to,
                                                 Index point_stride) {
    const auto load = [&](Index y) HWY_ATTR {
      const float* pixel = from + y * row_stride;
      return kWhole ? hn::LoadU(kFloat, pixel) : hn::LoadN(kFloat, pixel, channels);
    };
    Floats half[S::kPoints][kSide];
    for (Index x = 0; x < kSide; ++x, from += pixel_stride) {
      prepare_to_store<S::kPoints>(to + x * S::kPoints * point_stride, point_stride);
      along_axis(load, [&](Index y, Floats v) HWY_ATTR { half[y][x] = v; });
    }
    for (Index y = 0; y < S::kPoints; ++y, from += row_stride, to += S::kPoints * point_stride) {
      // The columns that the tile after the next one will add.
      for (Index x = 0; x < S::kTile && y < kSide; ++x)
        __builtin_prefetch(from + (S::kTile + x) * pixel_stride);
      along_axis([&](Index x) HWY_ATTR { return half[y][x]; },
                 [&](Index x, Floats v) HWY_ATTR { hn::Store(v, kFloat, to + x * point_stride); });
    }
  }

  // For a square that reaches past the view.
  static void of_padded_vector(const View& view, const Box& square, Index channel, float* to,
                               Index point_stride) {
    HWY_ALIGN float padded[kSide][kSide][kLanes] = {};
    const Box inside = intersect(square, view.box);
    for (Index y = inside[kY].begin; y < inside[kY].end && !inside.empty(); ++y) {
      for (Index x = inside[kX].begin; x < inside[kX].end; ++x) {
        const float* from = view.at<float>(inside[kZ].begin, y, x) + channel;
        hn::Store(load_up_to(from, view.channels - channel), kFloat,
                  padded[y - square[kY].begin][x - square[kX].begin]);
      }
    }
    of_vector<true>(padded[0][0], kLanes, kSide * kLanes, kLanes, to, point_stride);
  }
};

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
