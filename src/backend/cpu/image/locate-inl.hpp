// Finds where a warp's output pixels fall in its source. Positions are float64, straight from the
// pixel's index. Highway compiles this once for each instruction set.

#if defined(TILEWISE_LOCATE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_LOCATE_INL
#undef TILEWISE_LOCATE_INL
#else
#define TILEWISE_LOCATE_INL
#endif

#include <cstring>

#include "backend/cpu/image/prefetcher.hpp"
#include "backend/cpu/vector_math-inl.hpp"
#include "image_ops/warp.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

inline constexpr Index kRun = 64;  // Output pixels that are located together.

/// Where a run of output pixels falls in the source. Spare entries repeat the last pixel.
template <class Real>
struct LocatedRun {
  HWY_ALIGN int32_t offset[kRun];    // The offset of the first tap, in bytes.
  HWY_ALIGN Real distance[3][kRun];  // From the position to the first tap, along each axis.
};

template <class Real>
class Locator {
 public:
  Locator(const Warp& warp, const View& source)
      : warp_(warp),
        source_(source),
        taps_{warp.taps(kZ), warp.taps(kY), warp.taps(kX)},
        flat_(taps_[kZ].count == 1 && source.box[kZ].size() == 1),
        evaluator_(warp.chain) {}

  /// Sets the columns of the following runs.
  void set_columns(Interval columns) {
    columns_ = columns;
    for (Index i = 0; i < kRun && warp_.chain.empty(); ++i) {
      const auto x = static_cast<double>(std::min(columns.begin + i, columns.end - 1));
      for (const int a : kAxes) along_[a][i] = warp_.to_source.rows[a][kX] * x;
    }
  }

  const LocatedRun<Real>& locate(Index z, Index y) {
    Triple start{};
    if (warp_.chain.empty()) {
      for (const int a : kAxes) start[a] = warp_.to_source.row_start(a, z, y);
    } else {
      follow_chain(z, y);
    }
    if (flat_) {
      find_taps<kY>(start);
    } else {
      find_taps<kZ>(start);
    }
    return run_;
  }

  /// Writes the fill to the pixels of the last run that fell outside a BorderClamp.
  void fill_clamped(std::byte* out, Index count) const {
    for (Index i = 0; i < count && !warp_.chain.empty(); ++i) {
      if (fills_[i] != nullptr) std::ranges::copy(*fills_[i], out + i * fills_[i]->size());
    }
  }

 private:
  using Tag = hn::ScalableTag<double>;
  static constexpr Tag kDouble{};

  static HWY_INLINE hn::Vec<Tag> set(auto value) {
    return hn::Set(kDouble, static_cast<double>(value));
  }

  void follow_chain(Index z, Index y) {
    const auto count = static_cast<size_t>(columns_.size());
    Triple positions[kRun];
    for (Index i = 0; i < columns_.size(); ++i)
      positions[i] = to_triple({z, y, columns_.begin + i});
    std::fill_n(fills_, count, nullptr);
    evaluator_.evaluate({positions, count}, {fills_, count});
    for (Index i = 0; i < kRun; ++i) {
      const Triple position = warp_.to_source(positions[std::min(i, columns_.size() - 1)]);
      for (const int a : kAxes) along_[a][i] = position[a];
    }
  }

  // A pixel's position is `start` plus its entry of `along_`.
  template <int kFirstAxis>
  HWY_INLINE void find_taps(const Triple& start) {
    const hn::Rebind<Real, Tag> narrow;
    const hn::Rebind<int32_t, Tag> whole;
    hn::Vec<Tag> starts[3], offsets[3], origins[3], strides[3];
    HWY_UNROLL(3)
    for (int a = kFirstAxis; a <= kX; ++a) {
      starts[a] = set(start[a]);
      offsets[a] = set(taps_[a].offset);
      origins[a] = set(source_.box[a].begin);
      strides[a] = set(source_.stride[a]);
    }
    for (Index i = 0; i < kRun; i += hn::MaxLanes(kDouble)) {
      auto offset = hn::Zero(kDouble);
      HWY_UNROLL(3)
      for (int a = kFirstAxis; a <= kX; ++a) {
        const auto position = hn::Add(starts[a], hn::Load(kDouble, along_[a] + i));
        const auto first = hn::Floor(hn::Add(position, offsets[a]));
        offset = hn::MulAdd(hn::Sub(first, origins[a]), strides[a], offset);  // Exact.
        if constexpr (std::is_same_v<Real, double>) {
          hn::Store(hn::Sub(first, position), narrow, run_.distance[a] + i);
        } else {
          hn::Store(hn::DemoteTo(narrow, hn::Sub(first, position)), narrow, run_.distance[a] + i);
        }
      }
      hn::Store(hn::DemoteInRangeTo(whole, offset), whole, run_.offset + i);
    }
  }

  LocatedRun<Real> run_;
  HWY_ALIGN double along_[3][kRun];
  Interval columns_;
  const Pixel* fills_[kRun];
  const Warp& warp_;
  View source_;
  std::array<Warp::Taps, 3> taps_;
  bool flat_;  // All pixels come from one plane.
  ChainEvaluator evaluator_;
};

/// Calls `visit(run, first output pixel, pixel count)` for all of the output, in narrow columns,
/// which keep the source rows that they touch in the cache.
template <class Real, class Visit>
void for_each_run(const Warp& warp, const View& source, const View& out, Visit visit) {
  Locator<Real> locator(warp, source);
  const Prefetcher prefetcher(warp, source, out);
  for (Index x = out.box[kX].begin; x < out.box[kX].end; x += kRun) {
    const Interval columns = {x, std::min(x + kRun, out.box[kX].end)};
    locator.set_columns(columns);
    for (Index z = out.box[kZ].begin; z < out.box[kZ].end; ++z) {
      for (Index y = out.box[kY].begin; y < out.box[kY].end; ++y) {
        const LocatedRun<Real>& run = locator.locate(z, y);
        prefetcher.prefetch(y, source.data, std::span(run.offset, columns.size()), out.at(z, y, x));
        visit(run, out.at(z, y, x), columns.size());
        locator.fill_clamped(out.at(z, y, x), columns.size());
      }
    }
  }
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
