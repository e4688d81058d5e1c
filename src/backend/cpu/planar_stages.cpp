#include "backend/cpu/planar_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/planar_stages.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace planar;

// With the inputs and one weight, the sums of this many outputs fill the register file.
constexpr Index kVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr Index kMostOuts = 6;
constexpr Index kBlockPixels = kVectors * kLanes;

Registers target_registers() { return {kLanes, kBlockPixels}; }

// Groups of as many vectors as there are channels. Steps are in floats.
template <class Float>
struct Groups {
  Float* data;
  Index vector_step;
  Index group_step;
};

// Fills each value of a group with the one that `source(vector, lane)` numbers.
template <class Source>
HWY_INLINE void permute(Groups<const float> from, Groups<float> to, int channels, Index groups,
                        Source source) {
  const hn::RebindToSigned<hn::ScalableTag<float>> integers;
  for (int v = 0; v < channels; ++v) {
    const auto numbers = source(integers, v);
    const auto lanes = hn::IndicesFromVec(kFloat, hn::And(numbers, hn::Set(integers, kLanes - 1)));
    const auto vectors = hn::ShiftRight<hwy::FloorLog2(kLanes)>(numbers);
    hn::Mask<hn::ScalableTag<float>> masks[kMostChannels];
    for (int k = 0; k < channels; ++k)
      masks[k] = hn::RebindMask(kFloat, hn::Eq(vectors, hn::Set(integers, k)));
    for (Index g = 0; g < groups; ++g) {
      const float* in = from.data + g * from.group_step;
      Floats out = hn::Zero(kFloat);
      for (int k = 0; k < channels; ++k, in += from.vector_step)
        out = hn::IfThenElse(masks[k], hn::TableLookupLanes(hn::LoadU(kFloat, in), lanes), out);
      hn::StoreU(out, kFloat, to.data + g * to.group_step + v * to.vector_step);
    }
  }
}

void split(const float* pixels, int channels, Index count, float* planar, Index stride) {
  permute({pixels, kLanes, channels * kLanes}, {planar, stride, kLanes}, channels, count / kLanes,
          [&](auto integers, int channel) HWY_ATTR {
            return hn::MulAdd(hn::Iota(integers, 0), hn::Set(integers, channels),
                              hn::Set(integers, channel));
          });
  for (Index x = count / kLanes * kLanes; x < count; ++x) {
    for (int c = 0; c < channels; ++c) planar[c * stride + x] = pixels[x * channels + c];
  }
}

void join(const float* planar, Index stride, int channels, Index count, float* pixels) {
  permute({planar, stride, kLanes}, {pixels, kLanes, channels * kLanes}, channels, count / kLanes,
          [&](auto integers, int vector) HWY_ATTR {
            const auto all = hn::Iota(integers, vector * kLanes);
            const auto pixel = hn::ConvertTo(
                integers, hn::Div(hn::ConvertTo(kFloat, all), splat(static_cast<float>(channels))));
            const auto channel = hn::NegMulAdd(pixel, hn::Set(integers, channels), all);
            return hn::MulAdd(channel, hn::Set(integers, kLanes), pixel);
          });
  for (Index x = count / kLanes * kLanes; x < count; ++x) {
    for (int c = 0; c < channels; ++c) pixels[x * channels + c] = planar[c * stride + x];
  }
}

template <Index kOuts>
HWY_NOINLINE HWY_FLATTEN void multiply_block(const Line& line, Index first_out, Index pixel) {
  const auto each = [](auto visit) HWY_ATTR {
    HWY_UNROLL(6)
    for (Index o = 0; o < kOuts; ++o) {
      HWY_UNROLL(4)
      for (Index v = 0; v < kVectors; ++v) visit(o, v);
    }
  };
  Floats sums[kOuts][kVectors];
  each([&](Index o, Index v) HWY_ATTR { sums[o][v] = splat(line.bias[first_out + o]); });
  for (const Term& term : line.terms) {
    const float* weights = term.weights + first_out;
    for (Index c = 0; c < line.ins; ++c) {
      const float* in = term.input + c * line.stride + pixel;
      for (Index tap = 0; tap < line.taps; ++tap, in += line.dilation, weights += line.outs) {
        each([&](Index o, Index v) HWY_ATTR {
          sums[o][v] =
              hn::MulAdd(hn::LoadU(kFloat, in + v * kLanes), splat(weights[o]), sums[o][v]);
        });
      }
    }
  }
  float* out = line.sums + first_out * line.stride + pixel;
  each([&, stride = line.stride](Index o, Index v)
           HWY_ATTR { hn::Store(sums[o][v], kFloat, out + o * stride + v * kLanes); });
}

void multiply_line(const Line& line) {
  static constexpr std::array kByOuts = {multiply_block<1>, multiply_block<2>,
                                         multiply_block<3>, multiply_block<4>,
                                         multiply_block<5>, multiply_block<kMostOuts>};
  const Index parts = ceil_div(line.outs, kMostOuts);
  for (Index pixel = 0; pixel < line.pixels; pixel += kBlockPixels) {
    for (const std::span<const float> row : line.ahead) {
      const Index end = std::ssize(row) * std::min(pixel + kBlockPixels, line.pixels) / line.pixels;
      for (Index i = std::ssize(row) * pixel / line.pixels; i < end; i += kLineFloats)
        __builtin_prefetch(&row[i], 0, 2);
    }
    for (Index i = 0; i < parts; ++i) {
      const Interval outs = {line.outs * i / parts, line.outs * (i + 1) / parts};
      kByOuts[outs.size() - 1](line, outs.begin, pixel);
    }
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_registers);
HWY_EXPORT(split);
HWY_EXPORT(join);
HWY_EXPORT(multiply_line);

planar::Registers planar::registers() { return HWY_DYNAMIC_DISPATCH(target_registers)(); }
void planar::split_channels(const float* pixels, int channels, Index count, float* planar,
                            Index stride) {
  HWY_DYNAMIC_DISPATCH(split)(pixels, channels, count, planar, stride);
}
void planar::join_channels(const float* planar, Index stride, int channels, Index count,
                           float* pixels) {
  HWY_DYNAMIC_DISPATCH(join)(planar, stride, channels, count, pixels);
}
void planar::multiply(const Line& line) { HWY_DYNAMIC_DISPATCH(multiply_line)(line); }

}  // namespace tilewise::cpu
#endif
