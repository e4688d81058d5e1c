// What the dense and depthwise microkernels share. Highway compiles this once for each instruction
// set.

#if defined(TILEWISE_DIRECT_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_DIRECT_SUMS_INL
#undef TILEWISE_DIRECT_SUMS_INL
#else
#define TILEWISE_DIRECT_SUMS_INL
#endif

#include "backend/cpu/conv/direct_microkernels.hpp"
#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// More pixels in a block would need more address registers than there are.
inline constexpr Index kMostPixels = 8;

/// What the loops need of a batch, in a form that stays in registers.
struct Work {
  Work(const direct::Batch& batch, const direct::PixelRun& line)
      : epilogue(batch.op),
        bias(batch.op.bias.data()),
        in_channels(batch.op.in_channels()),
        tap_rows(in_channels / batch.op.groups),
        segments(batch.segments.subspan(line.segments.begin, line.segments.size())),
        run(line) {}

  Epilogue epilogue;
  const float* bias;
  Index in_channels;
  Index tap_rows;
  std::span<const direct::Segment> segments;
  direct::PixelRun run;
};

/// The sums of kPixels pixels from `pixel` on, for one panel.
template <Index kPixels, Index kVectors>
struct Sums {
  HWY_INLINE Sums(const Work& work, const direct::Panel& panel, Index pixel)
      : out(work.run.out + pixel * work.run.out_stride + panel.outs.begin),
        last(panel.outs.size() - (kVectors - 1) * kLanes) {
    each([&](Index p, Index v) HWY_ATTR {
      __builtin_prefetch(out + p * work.run.out_stride + v * kLanes, 1);
      at[p][v] = p > 0 ? at[0][v] : load(work.bias + panel.outs.begin, v);
    });
    if (work.run.residual == nullptr) return;
    residual = work.run.residual + pixel * work.run.residual_stride + panel.outs.begin;
    each([&](Index p, Index v) HWY_ATTR {
      __builtin_prefetch(residual + p * work.run.residual_stride + v * kLanes);
    });
  }

  template <class Visit>
  HWY_INLINE void each(Visit visit) const {
    for_each_index<kPixels>([&](Index p) HWY_ATTR {
      for_each_index<kVectors>([&](Index v) HWY_ATTR { visit(p, v); });
    });
  }

  HWY_INLINE Floats load(const float* first, Index v) const {
    return v + 1 < kVectors ? hn::LoadU(kFloat, first + v * kLanes) : last.load(first + v * kLanes);
  }

  HWY_INLINE void store(const Work& work) {
    if (residual != nullptr) {
      each([&, stride = work.run.residual_stride](Index p, Index v)
               HWY_ATTR { at[p][v] = hn::Add(at[p][v], load(residual + p * stride, v)); });
    }
    work.epilogue.with([&, stride = work.run.out_stride](auto end) HWY_ATTR {
      each([&](Index p, Index v) HWY_ATTR {
        float* to = out + p * stride + v * kLanes;
        v + 1 < kVectors ? hn::StoreU(end(at[p][v]), kFloat, to) : last.store(end(at[p][v]), to);
      });
    });
  }

  float* out;
  const float* residual = nullptr;
  FirstLanes last;  // The channels in the last vector.
  Floats at[kPixels][kVectors];
};

/// Covers a run with blocks of kPixels, and what is left with ever smaller ones.
template <Index kPixels, class Block>
HWY_INLINE void in_blocks(Index first, Index end, Block block) {
  for (; first + kPixels <= end; first += kPixels)
    block(std::integral_constant<Index, kPixels>{}, first);
  if constexpr (kPixels > 1) in_blocks<(kPixels > 4 ? 4 : kPixels / 2)>(first, end, block);
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
