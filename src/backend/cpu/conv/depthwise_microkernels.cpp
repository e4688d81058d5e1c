#include "backend/cpu/conv/direct_microkernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/depthwise_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/conv/direct_sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace direct;

// Loads take only a panel's own channels from each pixel, as another thread may be writing what
// follows.

// Computes two runs that lie below each other, for one panel of a square kernel. It goes along the
// columns of the input and loads each once, for all the windows that are open there.
template <Index kTaps, Index kStride, class End>
HWY_NOINLINE HWY_FLATTEN void walk_columns(const Work& upper, const Work& lower,
                                           std::span<const Panel> panels, End end) {
  constexpr Index kLines = kTaps + kStride;
  constexpr Index kOpen = (kTaps - 1) / kStride + 1;
  const Index stride = upper.segments.front().tap_stride;
  const Index out_stride = upper.run.out_stride;
  const float* lines[kLines];
  for_each_index<kLines>([&](Index i) {
    lines[i] = i < kTaps ? upper.segments[i].input : lower.segments[i - kStride].input;
  });
  float* const outs[] = {upper.run.out, lower.run.out};
  for (const Panel& panel : panels) {
    const FirstLanes channels(panel.outs.size());
    const Floats bias = channels.load(upper.bias + panel.outs.begin);
    Floats weights[kTaps * kTaps];
    for_each_index<kTaps * kTaps>(
        [&](Index i) HWY_ATTR { weights[i] = hn::Load(kFloat, panel.weights + i * kLanes); });
    Floats sums[2][kOpen];
    for_each_index<kOpen>([&](Index w) HWY_ATTR { sums[0][w] = sums[1][w] = bias; });
    Index at = panel.first_in;
    // `tap` is the column's place within the oldest open window.
    const auto add_column = [&](Index tap) HWY_ATTR {
      for_each_index<kLines>([&](Index i) HWY_ATTR {
        __builtin_prefetch(lines[i] + at + kLanes);
        const Floats value = channels.load(lines[i] + at);
        for_each_index<2 * kOpen>([&](Index k) HWY_ATTR {
          const Index y = i - k / kOpen * kStride;
          const Index x = tap - k % kOpen * kStride;
          Floats& sum = sums[k / kOpen][k % kOpen];
          if (y >= 0 && y < kTaps && x >= 0) sum = hn::MulAdd(value, weights[y * kTaps + x], sum);
        });
      });
      at += stride;
    };
    for_each_index<kTaps - kStride>(add_column);
    const Index last = panel.outs.begin + upper.run.pixels * out_stride;
    for (Index to = panel.outs.begin; to != last; to += out_stride) {
      for_each_index<kStride>([&](Index i) HWY_ATTR { add_column(kTaps - kStride + i); });
      for_each_index<2>([&](Index row) HWY_ATTR {
        __builtin_prefetch(outs[row] + to + kLanes, 1);
        channels.store(end(sums[row][0]), outs[row] + to);
        for_each_index<kOpen>(
            [&](Index w) HWY_ATTR { sums[row][w] = w + 1 < kOpen ? sums[row][w + 1] : bias; });
      });
    }
  }
}

// Each of these adds one segment to the sums of a panel, whose first input is `in`.

// For the usual widths and strides: each input is loaded once for all of its taps.
template <Index kTaps, Index kStride, Index kDilation>
struct SlidingRow {
  template <Index kPixels>
  HWY_INLINE void operator()(Sums<kPixels, 1>& sums, const Segment& segment, const float* in,
                             FirstLanes channels, const float* weights) const {
    constexpr Index kChannelsAhead = 32;  // The processor cannot follow a stream for each input.
    for_each_index<(kPixels - 1) * kStride + (kTaps - 1) * kDilation + 1>([&](Index x) HWY_ATTR {
      __builtin_prefetch(in + kChannelsAhead);
      const Floats value = channels.load(in);
      in += segment.pixel_stride / kStride;
      sums.each([&](Index p, Index) HWY_ATTR {
        const Index tap = (x - p * kStride) / kDilation;
        if (tap < 0 || tap >= kTaps || p * kStride + tap * kDilation != x) return;
        sums.at[p][0] = hn::MulAdd(value, hn::Load(kFloat, weights + tap * kLanes), sums.at[p][0]);
      });
    });
  }
};

struct DepthwiseRow {
  template <Index kPixels>
  HWY_INLINE void operator()(Sums<kPixels, 1>& sums, const Segment& segment, const float* in,
                             FirstLanes channels, const float* weights) const {
    for (Index tap = 0; tap < segment.taps; ++tap, in += segment.tap_stride, weights += kLanes) {
      sums.each([&](Index p, Index) HWY_ATTR {
        sums.at[p][0] = hn::MulAdd(channels.load(in + p * segment.pixel_stride),
                                   hn::Load(kFloat, weights), sums.at[p][0]);
      });
    }
  }
};

// Each lane picks the inputs of its own group in turn.
struct GroupedRow {
  const int32_t* lanes;  // The first input of each lane's group.

  template <Index kPixels>
  HWY_INLINE void operator()(Sums<kPixels, 1>& sums, const Segment& segment, const float* in,
                             FirstLanes channels, const float* weights) const {
    const hn::RebindToSigned<hn::ScalableTag<float>> integers;
    for (Index tap = 0; tap < segment.taps; ++tap, in += segment.tap_stride) {
      for (int32_t i = 0; i < segment.depth; ++i, weights += kLanes) {
        const auto picks =
            hn::IndicesFromVec(kFloat, hn::Add(hn::LoadU(integers, lanes), hn::Set(integers, i)));
        sums.each([&](Index p, Index) HWY_ATTR {
          const Floats value = channels.load(in + p * segment.pixel_stride);
          sums.at[p][0] = hn::MulAdd(hn::TableLookupLanes(value, picks), hn::Load(kFloat, weights),
                                     sums.at[p][0]);
        });
      }
    }
  }
};

// The same for the usual width and a stride of 1, with each input picked once for all of its taps.
struct SlidingGroupedRow {
  static constexpr Index kTaps = 3;
  const int32_t* lanes;

  template <Index kPixels>
  HWY_INLINE void operator()(Sums<kPixels, 1>& sums, const Segment& segment, const float* in,
                             FirstLanes channels, const float* weights) const {
    constexpr Index kColumns = kPixels - 1 + kTaps;
    Floats columns[kColumns];
    for_each_index<kColumns>([&](Index x) HWY_ATTR {
      __builtin_prefetch(in + x * segment.tap_stride + 2 * kLanes);
      columns[x] = channels.load(in + x * segment.tap_stride);
    });
    for (int32_t i = 0; i < segment.depth; ++i, weights += kLanes) {
      const auto picks =
          hn::IndicesFromVec(kFloat, hn::Add(hn::LoadU(kInt, lanes), hn::Set(kInt, i)));
      for_each_index<kTaps>([&](Index tap) HWY_ATTR {
        const Floats weight = hn::Load(kFloat, weights + tap * segment.depth * kLanes);
        sums.each([&](Index p, Index) HWY_ATTR {
          sums.at[p][0] =
              hn::MulAdd(hn::TableLookupLanes(columns[p + tap], picks), weight, sums.at[p][0]);
        });
      });
    }
  }
};

template <Index kPixels, class AddRow>
HWY_NOINLINE HWY_FLATTEN void depthwise_block(const Work& work, std::span<const Panel> panels,
                                              Index pixel, AddRow add_row) {
  for (const Panel& panel : panels) {
    Sums<kPixels, 1> sums(work, panel, pixel);
    for (const Segment& segment : work.segments) {
      add_row(sums, segment, segment.input + pixel * segment.pixel_stride + panel.first_in,
              FirstLanes(work.in_channels - panel.first_in),
              panel.weights + segment.first * kLanes);
    }
    sums.store(work);
  }
}

// Whether both runs have all the lines of a square kernel, and share those that the stride allows.
bool are_stacked(const Work& upper, const Work& lower, Index taps, Index stride) {
  const auto is_same = [](const Segment& a, const Segment& b) {
    return a.input == b.input && a.taps == b.taps;
  };
  return upper.run.pixels == lower.run.pixels && upper.run.residual == nullptr &&
         std::ssize(upper.segments) == taps && std::ssize(lower.segments) == taps &&
         std::ranges::equal(upper.segments.subspan(stride), lower.segments.first(taps - stride),
                            is_same);
}

// Returns how many of the two runs it computed. The second may be the first again.
template <Index kTaps, Index kStride, Index kDilation = 1>
Index slide(const Batch& batch, const Work& work, const Work& next) {
  const Segment& line = work.segments.front();
  if (line.taps != kTaps || line.pixel_stride * kDilation != kStride * line.tap_stride) return 0;
  if constexpr (kDilation == 1) {
    if (batch.op.kernel() == Extent{1, kTaps, kTaps} && are_stacked(work, next, kTaps, kStride)) {
      work.epilogue.with(
          [&](auto end) HWY_ATTR { walk_columns<kTaps, kStride>(work, next, batch.panels, end); });
      return 2;
    }
  }
  const Index pixels = work.run.pixels;
  // The last block overlaps the one before it, which is quicker than smaller blocks are.
  for (Index first = 0; first < pixels; first += kMostPixels)
    depthwise_block<kMostPixels>(work, batch.panels, std::min(first, pixels - kMostPixels),
                                 SlidingRow<kTaps, kStride, kDilation>{});
  return 1;
}

void depthwise(const Batch& batch) {
  const Index ins = batch.op.in_channels() / batch.op.groups;
  const Index outs = batch.op.out_channels / batch.op.groups;
  std::array<int32_t, kLanes> lanes{};
  for (Index i = 0; i < batch.panels.front().outs.size(); ++i)
    lanes[i] = static_cast<int32_t>(i / outs * ins);
  for (std::span<const PixelRun> left = batch.runs; !left.empty();) {
    const Work work(batch, left.front());
    const bool is_grouped = ins > 1 || outs > 1;
    Index done = 0;
    if (!is_grouped && !work.segments.empty() && work.run.pixels >= kMostPixels) {
      const Work next(batch, left[left.size() > 1 ? 1 : 0]);
      for (const auto usual :
           {slide<3, 1>, slide<3, 2>, slide<3, 1, 2>, slide<5, 1>, slide<5, 2>, slide<7, 1>})
        done += usual(batch, work, next);
    }
    left = left.subspan(std::max<Index>(done, 1));
    if (done > 0) continue;
    const bool slides = !work.segments.empty() &&
                        work.segments.front().taps == SlidingGroupedRow::kTaps &&
                        work.segments.front().pixel_stride == work.segments.front().tap_stride;
    in_blocks<kMostPixels>(0, work.run.pixels, [&](auto pixels, Index pixel) HWY_ATTR {
      constexpr Index kPixels = decltype(pixels)::value;
      if (is_grouped && slides)
        return depthwise_block<kPixels>(work, batch.panels, pixel, SlidingGroupedRow{lanes.data()});
      if (is_grouped)
        return depthwise_block<kPixels>(work, batch.panels, pixel, GroupedRow{lanes.data()});
      depthwise_block<kPixels>(work, batch.panels, pixel, DepthwiseRow{});
    });
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(depthwise);

void direct::multiply_depthwise(const Batch& batch) { HWY_DYNAMIC_DISPATCH(depthwise)(batch); }

}  // namespace tilewise::cpu
#endif
