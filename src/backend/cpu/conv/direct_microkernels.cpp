#include "backend/cpu/conv/direct_microkernels.hpp"

#include "platform/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/direct_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/conv/direct_sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace direct;

// With a register for each vector of weights, and one for an input, these fill the register file.
constexpr Index kSums = kVectorRegisters * 3 / 4;
constexpr Index kPanelVectors = kSums == 24 ? 4 : 3;

RegisterBlocking target_registers() { return {kLanes, kPanelVectors}; }

template <Index kPixels, Index kVectors>
HWY_NOINLINE HWY_FLATTEN void dense_block(const Work& work, const Panel& panel, Index pixel) {
  constexpr Index kWidth = kVectors * kLanes;
  Sums<kPixels, kVectors> sums(work, panel, pixel);
  for (const Segment& segment : work.segments) {
    const Index stride = segment.pixel_stride;
    for (Index tap = 0; tap < segment.taps; ++tap) {
      const float* in = segment.input + pixel * stride + tap * segment.tap_stride + panel.first_in;
      const float* weights = panel.weights + (segment.first + tap * work.tap_rows) * kWidth;
      const float* next_block = in + kPixels * stride;
      for (const float* end = in + segment.depth; in != end; ++in, weights += kWidth) {
        __builtin_prefetch(next_block);
        next_block += kPixels;
        sums.each([&](Index p, Index v) HWY_ATTR {
          sums.at[p][v] = hn::MulAdd(splat(in[p * stride]), hn::Load(kFloat, weights + v * kLanes),
                                     sums.at[p][v]);
        });
      }
    }
  }
  sums.store(work);
}

Index vectors_of(const Panel& panel) { return ceil_div(panel.outs.size(), kLanes); }

// The panels are equally wide.
template <Index kVectors>
void dense_panels(const Batch& batch, std::span<const Panel> panels) {
  if constexpr (kVectors > 1) {
    if (vectors_of(panels.front()) < kVectors) return dense_panels<kVectors - 1>(batch, panels);
  }
  for (const PixelRun& run : batch.runs) {
    const Work work(batch, run);
    in_blocks<std::min(kSums / kVectors, kMostPixels)>(
        0, run.pixels, [&](auto pixels, Index first) HWY_ATTR {
          for (const Panel& panel : panels)
            dense_block<decltype(pixels)::value, kVectors>(work, panel, first);
        });
  }
}

// A block of pixels takes all panels whose weights fit in the cache, and so is written in order.
void dense(const Batch& batch) {
  const Index cached_floats = cache_sizes().l2 / 4 / Index{sizeof(float)};
  for (std::span<const Panel> left = batch.panels; !left.empty();) {
    const auto is_apart = [&](const Panel& panel) {
      return vectors_of(panel) != vectors_of(left.front()) ||
             panel.weights - left.front().weights >= cached_floats;
    };
    const auto count = std::ranges::find_if(left, is_apart) - left.begin();
    dense_panels<kPanelVectors>(batch, left.first(count));
    left = left.subspan(count);
  }
}

// With so few outputs, vectors go along the inputs, and their lanes are added at the end.
template <Index kPixels, Index kOuts>
HWY_NOINLINE HWY_FLATTEN void narrow_block(const Work& work, const Panel& panel, Index filter_size,
                                           Index pixel) {
  Floats products[kPixels * kOuts];
  for_each_index<kPixels * kOuts>([&](Index i) HWY_ATTR { products[i] = hn::Zero(kFloat); });
  for (const Segment& segment : work.segments) {
    for (Index tap = 0; tap < segment.taps; ++tap) {
      const float* in = segment.input + pixel * segment.pixel_stride + tap * segment.tap_stride;
      const float* weights = panel.weights + segment.first + tap * work.tap_rows;
      for (Index c = 0; c < segment.depth; c += kLanes) {
        const FirstLanes lanes(segment.depth - c);
        for_each_index<kPixels * kOuts>([&](Index i) HWY_ATTR {
          products[i] = hn::MulAdd(lanes.load(in + i / kOuts * segment.pixel_stride + c),
                                   lanes.load(weights + i % kOuts * filter_size + c), products[i]);
        });
      }
    }
  }
  const Floats totals = lane_sums(products);
  Sums<kPixels, 1> sums(work, panel, pixel);
  sums.each([&](Index p, Index) HWY_ATTR {
    sums.at[p][0] = hn::Add(sums.at[p][0], hn::SlideDownLanes(kFloat, totals, p * kOuts));
  });
  sums.store(work);
}

template <Index kOuts>
void narrow_with(const Batch& batch) {
  if constexpr (kOuts > 1) {
    if (batch.op.out_channels < kOuts) return narrow_with<kOuts - 1>(batch);
  }
  const Index filter_size = batch.op.in_channels() * volume(batch.op.kernel());
  for (const PixelRun& run : batch.runs) {
    const Work work(batch, run);
    in_blocks<std::min(kLanes / kOuts, kMostPixels)>(
        0, run.pixels, [&](auto pixels, Index first) HWY_ATTR {
          narrow_block<decltype(pixels)::value, kOuts>(work, batch.panels.front(), filter_size,
                                                       first);
        });
  }
}

void narrow(const Batch& batch) { narrow_with<kLanes / kNarrowLanesPerOutput>(batch); }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_registers);
HWY_EXPORT(dense);
HWY_EXPORT(narrow);

direct::RegisterBlocking direct::register_blocking() {
  return HWY_DYNAMIC_DISPATCH(target_registers)();
}
void direct::multiply_dense(const Batch& batch) { HWY_DYNAMIC_DISPATCH(dense)(batch); }
void direct::multiply_narrow(const Batch& batch) { HWY_DYNAMIC_DISPATCH(narrow)(batch); }

}  // namespace tilewise::cpu
#endif
