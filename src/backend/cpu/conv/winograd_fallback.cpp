#include "backend/cpu/conv/winograd_fallback.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd_fallback.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using winograd::Operands;

// The sums of this many pixels and output channels fit in the registers, with their operands.
constexpr Index kPixels = kVectorRegisters / 8;
constexpr Index kOuts = 4;
// Windows are gathered in parts of this length, which stay in the first-level cache.
constexpr Index kPartFloats = 1152;

float* pixel_of(const View& view, int sample, const Point& at) {
  return view.at<float>(at[kZ], at[kY], at[kX]) + sample * view.batch_stride / Index{sizeof(float)};
}

// Visits what lies under each tap that is not on the padding: `visit(tap, channels, values)`, with
// the channels counted through the joined inputs.
template <class Visit>
HWY_INLINE void for_each_tap(const Operands& call, const Point& at, Visit visit) {
  const auto& window = call.op.window;
  Index first = 0;
  for (const View& input : call.inputs) {
    const Interval channels = {first, first + input.channels};
    first = channels.end;
    for_each_row(Box::of(call.op.kernel()), [&](Index k, Index j) HWY_ATTR {
      Point under = {window[kZ].input_index(at[kZ], k), window[kY].input_index(at[kY], j)};
      if (!input.box[kZ].contains(under[kZ]) || !input.box[kY].contains(under[kY])) return;
      for (Index i = 0; i < window[kX].kernel; ++i) {
        under[kX] = window[kX].input_index(at[kX], i);
        if (!input.box[kX].contains(under[kX])) continue;
        visit((k * window[kY].kernel + j) * window[kX].kernel + i, channels,
              pixel_of(input, call.sample, under));
      }
    });
  }
}

// The sum of the magnitudes in a pixel's window.
float window_norm(const Operands& call, const Point& at) {
  Floats sum = hn::Zero(kFloat);
  for_each_tap(call, at, [&](Index, Interval channels, const float* values) HWY_ATTR {
    for (Index c = 0; c < channels.size(); c += kLanes)
      sum = hn::Add(sum, hn::Abs(load_up_to(values + c, channels.size() - c)));
  });
  return hn::ReduceSum(kFloat, sum);
}

// Copies a part of a pixel's window, which is numbered [channel][tap] as a filter is.
void gather(const Operands& call, const Point& at, Interval part, float* to) {
  const Index taps = volume(call.op.kernel());
  // The part may begin and end within a channel.
  const Index first = part.begin / taps;
  const Index first_tap = part.begin % taps;
  const Index last = part.end / taps;
  const Index end_tap = part.end % taps;
  std::fill_n(to, round_up(part.size(), kLanes), 0.0F);
  for_each_tap(call, at, [&](Index tap, Interval channels, const float* values) HWY_ATTR {
    const Interval taken =
        intersect(channels, {tap < first_tap ? first + 1 : first, tap < end_tap ? last + 1 : last});
    HWY_UNROLL(4)
    for (Index c = taken.begin; c < taken.end; ++c)
      to[c * taps + tap - part.begin] = values[c - channels.begin];
  });
}

// Turns the sums that an output pixel holds into its values.
void finish_pixel(const Operands& call, const Point& at) {
  const Convolution& op = call.op;
  float* out = pixel_of(call.output, call.sample, at);
  const float* residual =
      call.residual != nullptr ? pixel_of(*call.residual, call.sample, at) : nullptr;
  Epilogue(op).with([&](auto end) HWY_ATTR {
    for (Index c = call.outs.begin; c < call.outs.end; c += kLanes) {
      const Index left = call.outs.end - c;
      Floats v = hn::MulAdd(load_up_to(out + c, left), load_up_to(&op.scale[c], left),
                            load_up_to(&op.bias[c], left));
      if (residual != nullptr) v = hn::Add(v, load_up_to(residual + c, left));
      store_up_to(end(v), out + c, left);
    }
  });
}

// Pixels that are convolved together, so that they share the loads of the weights.
class PixelGroup {
 public:
  explicit PixelGroup(const Operands& call) : call_(call) {}

  // In black regions and among NaNs, every sum is known without a product.
  void add(const Point& at) {
    const float norm = window_norm(call_, at);
    const bool is_known = norm == 0 || std::isnan(norm);
    float* sums = pixel_of(call_.output, call_.sample, at);
    for (Index c = call_.outs.begin; c < call_.outs.end; c += kLanes)
      store_up_to(splat(is_known ? norm : 0), sums + c, call_.outs.end - c);
    if (is_known) return finish_pixel(call_, at);
    places_[count_] = at;
    sums_[count_] = sums;
    if (++count_ == kPixels) flush();
  }

  void flush() {
    if (count_ == 0) return;
    const Index length = call_.op.in_channels() / call_.op.groups * volume(call_.op.kernel());
    for (Index begin = 0; begin < length; begin += kPartFloats) {
      const Interval part = {begin, std::min(begin + kPartFloats, length)};
      for (Index p = 0; p < count_; ++p) gather(call_, places_[p], part, windows_[p]);
      for (Index out = call_.outs.begin; out < call_.outs.end; out += kOuts)
        add_products(call_.op.weights->data() + begin, length, part.size(), out);
    }
    for (Index p = 0; p < count_; ++p) finish_pixel(call_, places_[p]);
    count_ = 0;
  }

 private:
  // Places beyond the last pixel or the last output channel repeat it, and are not stored.
  HWY_NOINLINE HWY_FLATTEN void add_products(const float* weights, Index filter_length, Index count,
                                             Index first_out) {
    const Index outs = std::min(kOuts, call_.outs.end - first_out);
    const float* filters[kOuts];
    for (Index o = 0; o < kOuts; ++o)
      filters[o] = weights + (first_out + std::min(o, outs - 1)) * filter_length;
    const float* windows[kPixels];
    for (Index p = 0; p < kPixels; ++p) windows[p] = windows_[std::min(p, count_ - 1)];
    Floats sums[kPixels][kOuts];
    HWY_UNROLL(16)
    for (Index i = 0; i < kPixels * kOuts; ++i) sums[i / kOuts][i % kOuts] = hn::Zero(kFloat);
    const auto add_vector = [&](Index i, Index left) HWY_ATTR {
      HWY_UNROLL(4)
      for (Index o = 0; o < kOuts; ++o) {
        const Floats filter = load_up_to(filters[o] + i, left);
        HWY_UNROLL(4)
        for (Index p = 0; p < kPixels; ++p)
          sums[p][o] = hn::MulAdd(hn::Load(kFloat, windows[p] + i), filter, sums[p][o]);
      }
    };
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) add_vector(i, kLanes);
    if (i < count) add_vector(i, count - i);
    HWY_UNROLL(4)
    for (Index p = 0; p < kPixels; ++p) {
      if (p < count_) add_totals(sums[p], sums_[p] + first_out, outs);
    }
  }

  // Adds the total of each vector's lanes to one float. Neighbours are added within blocks of four
  // lanes first, so that the vectors share the shuffles between blocks.
  static HWY_INLINE void add_totals(const Floats (&sums)[kOuts], float* to, Index count) {
    const auto fold = [](Floats a, Floats b) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(kFloat, a, b), hn::InterleaveUpper(kFloat, a, b));
    };
    const hn::FixedTag<float, kOuts> block;
    const auto totals = add_blocks(kFloat, fold(fold(sums[0], sums[2]), fold(sums[1], sums[3])));
    hn::StoreN(hn::Add(hn::LoadN(block, to, count), totals), block, to, count);
  }

  template <class Tag>
  static HWY_INLINE hn::Vec<hn::FixedTag<float, kOuts>> add_blocks(Tag tag, hn::Vec<Tag> values) {
    if constexpr (hn::MaxLanes(tag) == kOuts) {
      return values;
    } else {
      const hn::Half<Tag> half;
      return add_blocks(half, hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values)));
    }
  }

  const Operands& call_;
  Index count_ = 0;
  Point places_[kPixels];
  float* sums_[kPixels];
  HWY_ALIGN float windows_[kPixels][kPartFloats];
};

HWY_INLINE bool is_below(const float* pixel, Index channels, Floats threshold) {
  for (Index c = 0; c < channels; c += kLanes) {
    if (!hn::AllFalse(kFloat, hn::Ge(hn::Abs(load_up_to(pixel + c, channels - c)), threshold)))
      return false;
  }
  return true;
}

void convolve_pixels_below(float threshold, const Operands& call, const Box& box) {
  const Floats bound =
      splat(std::isinf(threshold) ? NAN : threshold);  // Not even infinity reaches a NaN.
  const Index channels = call.outs.size();
  const Index stride = call.output.stride[kX] / Index{sizeof(float)};
  const Index z = box[kZ].begin;
  PixelGroup group(call);
  for (Index y = box[kY].begin; y < box[kY].end; ++y) {
    const float* pixel =
        pixel_of(call.output, call.sample, {z, y, box[kX].begin}) + call.outs.begin;
    for (Index x = box[kX].begin; x < box[kX].end; ++x, pixel += stride) {
      if (HWY_UNLIKELY(is_below(pixel, channels, bound))) group.add({z, y, x});
    }
  }
  group.flush();
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(convolve_pixels_below);

void winograd::convolve_below(float threshold, const Operands& operands, const Box& box) {
  HWY_DYNAMIC_DISPATCH(convolve_pixels_below)(threshold, operands, box);
}

}  // namespace tilewise::cpu
#endif
