// Finds where a warp's output pixels fall in its source. Positions are float64, straight from the
// pixel's index. Highway compiles this once for each instruction set.

#if defined(TILEWISE_LOCATE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_LOCATE_INL
#undef TILEWISE_LOCATE_INL
#else
#define TILEWISE_LOCATE_INL
#endif

#include <cstring>

#include "backend/cpu/vector_math-inl.hpp"
#include "backend/warp.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

inline constexpr Index kRun = 64;  // Output pixels that are located together.

/// Where a run of output pixels falls in the source. Spare entries repeat the last pixel.
template <class Real>
struct Run {
  HWY_ALIGN int32_t offset[kRun];    // Of the first tap, in bytes.
  HWY_ALIGN Real distance[3][kRun];  // From the position to the first tap, along each axis.
};

template <class Real>
class Locator {
 public:
  Locator(const Warp& warp, const View& source)
      : warp_(warp),
        source_(source),
        taps_{warp.taps(kZ), warp.taps(kY), warp.taps(kX)},
        first_axis_(taps_[kZ].count == 1 && source.box[kZ].size() == 1 ? kY : kZ),
        tracer_(warp.detour) {}

  const Run<Real>& locate(Index z, Index y, Interval columns) {
    for (Index i = 0; i < kRun; i += hn::MaxLanes(kDouble))
      hn::Store(hn::Zero(kDouble), kDouble, offsets_ + i);
    if (warp_.detour.empty()) {
      follow_line(z, y, columns);
    } else {
      follow_detour(z, y, columns);
    }
    const hn::Rebind<int32_t, Tag> narrow;
    for (Index i = 0; i < kRun; i += hn::MaxLanes(kDouble))
      hn::Store(hn::DemoteInRangeTo(narrow, hn::Load(kDouble, offsets_ + i)), narrow, run_.offset + i);
    return run_;
  }

  /// Gives their fill to the pixels of the last run that a fence stopped.
  void fill_fenced(std::byte* out, Index count) const {
    for (Index i = 0; i < count && !warp_.detour.empty(); ++i) {
      if (fills_[i] != nullptr) std::ranges::copy(*fills_[i], out + i * fills_[i]->size());
    }
  }

 private:
  using Tag = hn::ScalableTag<double>;
  static constexpr Tag kDouble{};

  static HWY_INLINE hn::Vec<Tag> set(auto value) {
    return hn::Set(kDouble, static_cast<double>(value));
  }

  void follow_line(Index z, Index y, Interval columns) {
    const auto first = hn::Iota(kDouble, static_cast<double>(columns.begin));
    const auto last = set(columns.end - 1);
    for (int a = first_axis_; a <= kX; ++a) {
      const auto start = set(warp_.to_source.row_start(a, z, y));
      const auto step = set(warp_.to_source.rows[a][kX]);
      add_axis(a, [=](Index i) HWY_ATTR {
        return hn::Add(start, hn::Mul(step, hn::Min(hn::Add(first, set(i)), last)));
      });
    }
  }

  void follow_detour(Index z, Index y, Interval columns) {
    const auto count = static_cast<size_t>(columns.size());
    Triple positions[kRun];
    for (Index i = 0; i < columns.size(); ++i) positions[i] = to_triple({z, y, columns.begin + i});
    std::fill_n(fills_, count, nullptr);
    tracer_.trace({positions, count}, {fills_, count});
    HWY_ALIGN double along[3][kRun];
    for (Index i = 0; i < kRun; ++i) {
      const Triple position = warp_.to_source(positions[std::min(i, columns.size() - 1)]);
      for (const int a : kAxes) along[a][i] = position[a];
    }
    for (int a = first_axis_; a <= kX; ++a)
      add_axis(a, [&](Index i) HWY_ATTR { return hn::Load(kDouble, along[a] + i); });
  }

  template <class Positions>
  HWY_INLINE void add_axis(int axis, Positions positions_at) {
    const hn::Rebind<Real, Tag> narrow;
    const auto lead = set(taps_[axis].lead);
    const auto origin = set(source_.box[axis].begin);
    const auto stride = set(source_.stride[axis]);
    HWY_UNROLL(16)
    for (Index i = 0; i < kRun; i += hn::MaxLanes(kDouble)) {
      const auto position = positions_at(i);
      const auto first = hn::Floor(hn::Add(position, lead));
      hn::Store(hn::MulAdd(hn::Sub(first, origin), stride, hn::Load(kDouble, offsets_ + i)),
                kDouble, offsets_ + i);
      if constexpr (std::is_same_v<Real, double>) {
        hn::Store(hn::Sub(first, position), narrow, run_.distance[axis] + i);
      } else {
        hn::Store(hn::DemoteTo(narrow, hn::Sub(first, position)), narrow, run_.distance[axis] + i);
      }
    }
  }

  Run<Real> run_;
  HWY_ALIGN double offsets_[kRun];
  const Pixel* fills_[kRun];
  const Warp& warp_;
  View source_;
  std::array<Warp::Taps, 3> taps_;
  int first_axis_;  // Earlier axes have only one place in the source.
  Tracer tracer_;
};

/// Calls `visit(run, first output pixel, pixel count)` for all of the output, in narrow columns,
/// which keep the source rows that they touch in the cache.
template <class Real, class Visit>
void for_each_run(const Warp& warp, const View& source, const View& out, Visit visit) {
  Locator<Real> locator(warp, source);
  for (Index x = out.box[kX].begin; x < out.box[kX].end; x += kRun) {
    const Interval columns = {x, std::min(x + kRun, out.box[kX].end)};
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
        visit(locator.locate(z, y, columns), out.at(z, y, x), columns.size());
        locator.fill_fenced(out.at(z, y, x), columns.size());
      }
    }
  }
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
