// Each lane is one output pixel. Positions are float64, straight from the pixel's index. Nothing
// is fused or approximated, so every instruction set rounds alike.

#include <cstring>
#include <numbers>
#include <vector>

#include "backend/cpu/warp_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/warp_any.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Index kRun = 64;  // Output pixels that are located together.

// Where a run of output pixels falls in the source. Spare entries repeat the last pixel.
template <class Real>
struct Run {
  HWY_ALIGN int32_t offset[kRun];    // Of the first tap, in bytes.
  HWY_ALIGN Real distance[3][kRun];  // From the position to the first tap, along each axis.
};

using AllTaps = std::array<Warp::Taps, 3>;

template <class Real>
void locate(const Warp& warp, const AllTaps& taps, const View& source, Index z, Index y,
            Interval columns, Run<Real>& run) {
  const hn::ScalableTag<double> d;
  const hn::Rebind<int32_t, decltype(d)> narrow_int;
  const hn::Rebind<Real, decltype(d)> narrow_real;
  const auto set = [&](auto value) HWY_ATTR { return hn::Set(d, static_cast<double>(value)); };
  for (size_t i = 0; i < kRun; i += hn::Lanes(d)) {
    const auto x = hn::Min(hn::Add(hn::Iota(d, 0), set(columns.begin + static_cast<Index>(i))),
                           set(columns.end - 1));
    auto offset = hn::Zero(d);
    for (const int a : kAxes) {
      const auto position = hn::Add(set(warp.to_source.row_start(a, z, y)),
                                    hn::Mul(set(warp.to_source.rows[a][kX]), x));
      const auto first = hn::Floor(hn::Add(position, set(taps[a].lead)));
      offset = hn::MulAdd(hn::Sub(first, set(source.box[a].begin)), set(source.stride[a]), offset);
      if constexpr (std::is_same_v<Real, double>) {
        hn::Store(hn::Sub(first, position), d, run.distance[a] + i);
      } else {
        hn::Store(hn::DemoteTo(narrow_real, hn::Sub(first, position)), narrow_real,
                  run.distance[a] + i);
      }
    }
    hn::Store(hn::DemoteTo(narrow_int, offset), narrow_int, run.offset + i);
  }
}

// Calls `visit(run, first output pixel, pixel count)` for all of the output, in narrow columns,
// which keep the source rows that they touch in the cache.
template <class Real, class Visit>
void for_each_run(const Warp& warp, const View& source, const View& out, Visit visit) {
  const AllTaps taps = {warp.taps(kZ), warp.taps(kY), warp.taps(kX)};
  Run<Real> run;
  for (Index x = out.box[kX].begin; x < out.box[kX].end; x += kRun) {
    const Interval columns = {x, std::min(x + kRun, out.box[kX].end)};
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
        locate(warp, taps, source, z, y, columns, run);
        visit(run, out.at(z, y, x), columns.size());
      }
    }
  }
}

// `bytes` is a compile-time constant for the usual pixels, which turns memcpy into a move.
template <class Size>
void pick_pixels(const Warp& warp, const View& source, const View& out, Size bytes) {
  const std::byte* from = source.data;
  for_each_run<float>(warp, source, out, [=](const Run<float>& run, std::byte* to, Index count) {
    for (Index i = 0; i < count; ++i) std::memcpy(to + i * bytes, from + run.offset[i], bytes);
  });
}

template <Index... kSizes>
void pick_nearest(const Warp& warp, const View& source, const View& out) {
  const Index bytes = out.pixel_bytes();
  const bool done =
      ((bytes == kSizes &&
        (pick_pixels(warp, source, out, std::integral_constant<Index, kSizes>{}), true)) ||
       ...);
  if (!done) pick_pixels(warp, source, out, bytes);
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V sin_of_pi_times(D d, V t) {
  using Real = hn::TFromD<D>;
  const V turn = hn::Sub(t, hn::Mul(hn::Set(d, 2), hn::Round(hn::Mul(t, hn::Set(d, 0.5)))));
  const V folded = hn::IfThenElse(hn::Gt(hn::Abs(turn), hn::Set(d, 0.5)),
                                  hn::Sub(hn::CopySign(hn::Set(d, 1), turn), turn), turn);
  const V x = hn::Mul(folded, hn::Set(d, std::numbers::pi_v<Real>));
  const V square = hn::Mul(x, x);
  V series = hn::Set(d, 1);
  constexpr int kDegree = sizeof(Real) == sizeof(float) ? 13 : 21;
  for (int n = kDegree; n > 1; n -= 2) {  // Taylor's, to the type's precision on a quarter turn.
    const V term = hn::Mul(square, hn::Set(d, Real{1} / static_cast<Real>(n * (n - 1))));
    series = hn::Sub(hn::Set(d, 1), hn::Mul(term, series));
  }
  return hn::Mul(x, series);
}

// The filter at distance t >= 0.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V filter(D d, Interpolation interpolation, V t) {
  const auto set = [&](double v) HWY_ATTR { return hn::Set(d, static_cast<hn::TFromD<D>>(v)); };
  const auto step = [&](V sum, double c) HWY_ATTR { return hn::Add(hn::Mul(sum, t), set(c)); };
  if (interpolation == Interpolation::linear) return hn::Max(hn::Sub(set(1), t), set(0));
  if (interpolation == Interpolation::cubic) {  // Catmull-Rom.
    const V inner = step(hn::Mul(step(set(1.5), -2.5), t), 1);
    const V outer = step(step(step(set(-0.5), 2.5), -4), 2);
    return hn::IfThenElse(hn::Lt(t, set(1)), inner, hn::IfThenElseZero(hn::Lt(t, set(2)), outer));
  }
  const V sines = hn::Mul(sin_of_pi_times(d, t), sin_of_pi_times(d, hn::Mul(t, set(1.0 / 3))));
  const V lobes =
      hn::Div(sines, hn::Mul(hn::Mul(t, t), set(std::numbers::pi * std::numbers::pi / 3)));
  return hn::IfThenElse(hn::Lt(t, set(1e-6)), set(1), hn::IfThenElseZero(hn::Lt(t, set(3)), lobes));
}

template <class T>
class Interpolator {
 public:
  using Real = std::conditional_t<std::is_same_v<T, int32_t>, double, float>;

  Interpolator(const Warp& warp, const View& source) : warp_(warp), source_(source) {
    for (const int a : kAxes) {
      taps_[a] = warp.taps(a).count;
      weights_[a].resize(taps_[a] * kLanes, 1);
    }
  }

  void write_run(const Run<Real>& run, T* out, Index count) {
    const int channels = source_.channels;
    for (Index i = 0; i < count; i += kLanes) {
      for (const int a : kAxes) {
        if (taps_[a] > 1) weigh(a, hn::Load(kReal, run.distance[a] + i));
      }
      for (int c = 0; c < channels; c += kPacked) {
        const Sums sums = convolve(source_.data + c * sizeof(T), hn::Load(kWord, run.offset + i));
        for (int k = 0; k < std::min(kPacked, channels - c); ++k) {
          store(sums.of[k], out + i * channels + c + k, std::min(kLanes, count - i));
        }
      }
    }
  }

 private:
  static constexpr hn::ScalableTag<Real> kReal{};
  static constexpr hn::Rebind<int32_t, hn::ScalableTag<Real>> kWord{};
  static constexpr Index kLanes = hn::MaxLanes(kReal);
  static constexpr int kPacked = 4 / sizeof(T);  // Channels that one 32-bit gather brings.
  using V = hn::Vec<hn::ScalableTag<Real>>;
  using Words = hn::Vec<hn::Rebind<int32_t, hn::ScalableTag<Real>>>;

  struct Sums {
    V of[kPacked];
  };

  void weigh(int axis, V distance) {
    Real* weights = weights_[axis].data();
    const V narrowing = hn::Set(kReal, static_cast<Real>(1 / warp_.widening[axis]));
    V total = hn::Zero(kReal);
    for (Index k = 0; k < taps_[axis]; ++k) {
      const V t = hn::Abs(hn::Add(distance, hn::Set(kReal, static_cast<Real>(k))));
      const V weight = filter(kReal, warp_.interpolation, hn::Mul(t, narrowing));
      hn::StoreU(weight, kReal, weights + k * kLanes);
      total = hn::Add(total, weight);
    }
    const V scale = hn::Div(hn::Set(kReal, 1), total);
    for (Index k = 0; k < taps_[axis]; ++k) {
      hn::StoreU(hn::Mul(hn::LoadU(kReal, weights + k * kLanes), scale), kReal,
                 weights + k * kLanes);
    }
  }

  // The filtered values of kPacked channels, over the axes from `kAxis` on.
  template <int kAxis = kZ>
  HWY_INLINE Sums convolve(const std::byte* first, Words offsets) const {
    Sums sums;
    if constexpr (kAxis > kX) {
      const Words words = hn::GatherOffset(kWord, reinterpret_cast<const int32_t*>(first), offsets);
      HWY_UNROLL(4)
      for (int k = 0; k < kPacked; ++k) sums.of[k] = unpack(words, k);
    } else {
      HWY_UNROLL(4)
      for (int k = 0; k < kPacked; ++k) sums.of[k] = hn::Zero(kReal);
      for (Index tap = 0; tap < taps_[kAxis]; ++tap) {
        const V weight = hn::LoadU(kReal, weights_[kAxis].data() + tap * kLanes);
        const Sums inner = convolve<kAxis + 1>(first + tap * source_.stride[kAxis], offsets);
        HWY_UNROLL(4)
        for (int k = 0; k < kPacked; ++k) {
          V term = hn::Mul(inner.of[k], weight);
          if constexpr (std::is_floating_point_v<T>) {  // A NaN of no weight must not spread.
            term = hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(kReal)), term);
          }
          sums.of[k] = hn::Add(sums.of[k], term);
        }
      }
    }
    return sums;
  }

  static HWY_INLINE V unpack(Words words, int k) {
    constexpr int kBits = 8 * sizeof(T);
    if constexpr (std::is_floating_point_v<T>) {
      return hn::BitCast(kReal, words);
    } else if constexpr (kPacked == 1) {
      return hn::PromoteTo(kReal, words);
    } else if constexpr (std::is_signed_v<T>) {
      const Words at_top = hn::ShiftLeftSame(words, 32 - kBits * (k + 1));
      return hn::ConvertTo(kReal, hn::ShiftRight<32 - kBits>(at_top));
    } else {
      const Words at_bottom = hn::ShiftRightSame(words, kBits * k);
      return hn::ConvertTo(kReal, hn::And(at_bottom, hn::Set(kWord, (1 << kBits) - 1)));
    }
  }

  void store(V values, T* out, Index count) const {
    if constexpr (std::is_integral_v<T>) {
      values = hn::Clamp(hn::Floor(hn::Add(values, hn::Set(kReal, 0.5))),
                         hn::Set(kReal, kLowest<T>), hn::Set(kReal, kHighest<T>));
    }
    HWY_ALIGN Real lanes[kLanes];
    hn::Store(values, kReal, lanes);
    const Index channels = source_.channels;
    for (Index i = 0; i < count; ++i) out[i * channels] = static_cast<T>(lanes[i]);
  }

  const Warp& warp_;
  View source_;
  std::array<Index, 3> taps_{};
  std::array<std::vector<Real>, 3> weights_;  // [tap][lane]
};

template <class T>
void interpolate(const Warp& warp, const View& source, const View& out) {
  using Real = Interpolator<T>::Real;
  Interpolator<T> interpolator(warp, source);
  for_each_run<Real>(warp, source, out, [&](const Run<Real>& run, std::byte* to, Index count) {
    interpolator.write_run(run, reinterpret_cast<T*>(to), count);
  });
}

void any(const Warp& warp, const View& source, const View& out) {
  if (std::ranges::all_of(kAxes, [&](int a) { return warp.taps(a).count == 1; })) {
    return pick_nearest<1, 2, 3, 4, 6, 8, 12>(warp, source, out);
  }
  with_type(out.dtype, [&]<class T>(T) { interpolate<T>(warp, source, out); });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(any);

void warp_any(const Warp& warp, const View& source, const View& out) {
  HWY_DYNAMIC_DISPATCH(any)(warp, source, out);
}

}  // namespace tilewise::cpu
#endif
