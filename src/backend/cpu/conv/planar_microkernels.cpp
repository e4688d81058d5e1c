#include "backend/cpu/conv/planar_microkernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/planar_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/conv/fast_conv-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace planar;

// With the inputs and one weight, the sums of this many outputs fill the register file.
constexpr Index kVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr Index kMostOuts = 6;
constexpr Index kBlockPixels = kVectors * kLanes;

RegisterBlocking target_registers() { return {kLanes, kBlockPixels}; }

// Groups of as many vectors as there are channels. Strides are in floats.
template <class Float>
struct Groups {
  Float* data;
  Index vector_stride;
  Index group_stride;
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
    hn::Mask<hn::ScalableTag<float>> masks[kMaxChannels];
    for (int k = 0; k < channels; ++k)
      masks[k] = hn::RebindMask(kFloat, hn::Eq(vectors, hn::Set(integers, k)));
    for (Index g = 0; g < groups; ++g) {
      const float* in = from.data + g * from.group_stride;
      Floats out = hn::Zero(kFloat);
      for (int k = 0; k < channels; ++k, in += from.vector_stride)
        out = hn::IfThenElse(masks[k], hn::TableLookupLanes(hn::LoadU(kFloat, in), lanes), out);
      hn::StoreU(out, kFloat, to.data + g * to.group_stride + v * to.vector_stride);
    }
  }
}

void split_any(const float* pixels, int channels, Index groups, float* planar, Index stride) {
  permute({pixels, kLanes, channels * kLanes}, {planar, stride, kLanes}, channels, groups,
          [&](auto integers, int channel) HWY_ATTR {
            return hn::MulAdd(hn::Iota(integers, 0), hn::Set(integers, channels),
                              hn::Set(integers, channel));
          });
}

void join_any(const float* planar, Index stride, int channels, Index groups, float* pixels) {
  permute({planar, stride, kLanes}, {pixels, kLanes, channels * kLanes}, channels, groups,
          [&](auto integers, int vector) HWY_ATTR {
            const auto all = hn::Iota(integers, vector * kLanes);
            const auto pixel = hn::ConvertTo(
                integers, hn::Div(hn::ConvertTo(kFloat, all), splat(static_cast<float>(channels))));
            const auto channel = hn::NegMulAdd(pixel, hn::Set(integers, channels), all);
            return hn::MulAdd(channel, hn::Set(integers, kLanes), pixel);
          });
}

// With an odd count of channels, each of a channel's values in a group has a lane of its own. So
// blends gather them, and a channel takes one permutation instead of one for each vector.
template <int kChannels>
class OddGroups {
 public:
  HWY_INLINE static void split(const float* pixels, Index groups, float* planar, Index stride) {
    for (Index g = 0; g < groups; ++g, pixels += kChannels * kLanes, planar += kLanes) {
      HWY_UNROLL(7)
      for (int c = 0; c < kChannels; ++c) {
        Floats own = hn::LoadU(kFloat, pixels);
        HWY_UNROLL(7)
        for (int v = 1; v < kChannels; ++v)
          own = hn::IfThenElse(lanes_of(c, v), hn::LoadU(kFloat, pixels + v * kLanes), own);
        hn::StoreU(permuted(own, kTables.lane_of_pixel[c]), kFloat, planar + c * stride);
      }
    }
  }

  HWY_INLINE static void join(const float* planar, Index stride, Index groups, float* pixels) {
    for (Index g = 0; g < groups; ++g, pixels += kChannels * kLanes, planar += kLanes) {
      Floats placed[kChannels];
      HWY_UNROLL(7)
      for (int c = 0; c < kChannels; ++c)
        placed[c] = permuted(hn::LoadU(kFloat, planar + c * stride), kTables.pixel_of_lane[c]);
      HWY_UNROLL(7)
      for (int v = 0; v < kChannels; ++v) {
        Floats all = placed[0];
        HWY_UNROLL(7)
        for (int c = 1; c < kChannels; ++c) all = hn::IfThenElse(lanes_of(c, v), placed[c], all);
        hn::StoreU(all, kFloat, pixels + v * kLanes);
      }
    }
  }

 private:
  struct Tables {
    int32_t lane_of_pixel[kChannels][kLanes];
    int32_t pixel_of_lane[kChannels][kLanes];
    int32_t channel_of_lane[kLanes];  // In the first vector.
  };
  static constexpr Tables kTables = [] {
    Tables made{};
    for (int i = 0; i < kChannels * kLanes; ++i) {
      made.lane_of_pixel[i % kChannels][i / kChannels] = i % kLanes;
      made.pixel_of_lane[i % kChannels][i % kLanes] = i / kChannels;
      if (i < kLanes) made.channel_of_lane[i] = i % kChannels;
    }
    return made;
  }();

  HWY_INLINE static Floats permuted(Floats values, const int32_t* sources) {
    return hn::TableLookupLanes(values, hn::SetTableIndices(kFloat, sources));
  }
  HWY_INLINE static auto lanes_of(int channel, int vector) {
    const hn::RebindToSigned<hn::ScalableTag<float>> integers;
    const auto in_first =
        static_cast<int32_t>((channel + (kChannels - 1) * vector * kLanes) % kChannels);
    return hn::RebindMask(
        kFloat, hn::Eq(hn::LoadU(integers, kTables.channel_of_lane), hn::Set(integers, in_first)));
  }
};

void split(const float* pixels, int channels, Index count, float* planar, Index stride) {
  const Index groups = count / kLanes;
  switch (channels) {
    case 3: OddGroups<3>::split(pixels, groups, planar, stride); break;
    case 5: OddGroups<5>::split(pixels, groups, planar, stride); break;
    case 7: OddGroups<7>::split(pixels, groups, planar, stride); break;
    default: split_any(pixels, channels, groups, planar, stride);
  }
  for (Index x = groups * kLanes; x < count; ++x) {
    for (int c = 0; c < channels; ++c) planar[c * stride + x] = pixels[x * channels + c];
  }
}

void join(const float* planar, Index stride, int channels, Index count, float* pixels) {
  const Index groups = count / kLanes;
  switch (channels) {
    case 3: OddGroups<3>::join(planar, stride, groups, pixels); break;
    case 5: OddGroups<5>::join(planar, stride, groups, pixels); break;
    case 7: OddGroups<7>::join(planar, stride, groups, pixels); break;
    default: join_any(planar, stride, channels, groups, pixels);
  }
  for (Index x = groups * kLanes; x < count; ++x) {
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
  std::array<Index, ceil_div(kMaxChannels, kMostOuts) + 1> cuts{};
  for (Index i = 1; i <= parts; ++i) cuts[i] = line.outs * i / parts;
  for (Index pixel = 0; pixel < line.pixels; pixel += kBlockPixels) {
    for (const std::span<const float> row : line.ahead) {
      const Index end = std::min((pixel + kBlockPixels) * line.ins, std::ssize(row));
      for (Index i = pixel * line.ins; i < end; i += kCacheLineFloats)
        __builtin_prefetch(&row[i], 0, 2);
    }
    for (Index i = 0; i < parts; ++i) {
      kByOuts[cuts[i + 1] - cuts[i] - 1](line, cuts[i], pixel);
    }
  }
}

using DownRows = WinogradTransform<kPatchRows, kTileRows>;

HWY_FLATTEN void rows_to_points(const Patch& patch, const Patch& points) {
  const auto [from, channels, stride, pixels] = patch;
  const auto to = points.rows;
  for (Index first = 0; first < channels * stride; first += stride) {
    for (Index at = first; at < first + pixels; at += kLanes) {
      DownRows::to_points([&](Index i) HWY_ATTR { return hn::Load(kFloat, from[i] + at); },
                          [&](Index i, Floats v) HWY_ATTR { hn::Store(v, kFloat, to[i] + at); });
    }
  }
}

HWY_FLATTEN TileBlocks rows_from_points(const Patch& points, const float* bias,
                                        const fast_conv::RangeLimit& limit) {
  const auto [rows, channels, stride, pixels] = points;
  const Floats share = splat(limit.share);
  const Floats floor = splat(limit.floor);
  TileBlocks failed{};
  for (Index x = 0; x < pixels; x += kLanes) {
    Floats poison = hn::Zero(kFloat);  // Becomes NaN if a sum is not finite.
    Floats peak = hn::Zero(kFloat);
    Floats levels[kTileRows] = {floor, floor, floor, floor};
    for (Index c = 0, at = x; c < channels; ++c, at += stride) {
      Floats products[kPatchRows];
      Floats own_peak = hn::Zero(kFloat);
      unrolled<kPatchRows>([&](Index i) HWY_ATTR {
        products[i] = hn::Load(kFloat, rows[i] + at);
        own_peak = raise_peak(own_peak, products[i]);
      });
      peak = hn::Max(peak, own_peak);
      Floats tile[kTileRows];
      DownRows::from_points([&](Index i) HWY_ATTR { return products[i]; },
                            [&](Index i, Floats v) HWY_ATTR { tile[i] = v; });
      // Between them, the first and last sums draw on all of the points.
      poison = hn::MulAdd(hn::Add(tile[0], tile[kTileRows - 1]), splat(0), poison);
      const Floats own_bias = splat(bias[c]);
      unrolled<kTileRows>([&](Index i) HWY_ATTR {
        const Floats sum = hn::Add(tile[i], own_bias);
        levels[i] = raise_peak(levels[i], sum);
        hn::Store(sum, kFloat, rows[i] + at);
      });
    }
    const Floats least = hn::MulAdd(peak, share, poison);  // No level reaches a NaN.
    unrolled<kTileRows>([&](Index i) HWY_ATTR {
      if (!hn::AllTrue(kFloat, hn::Ge(levels[i], least)))
        failed[i] |= uint64_t{1} << (x / kBlockPixels);
    });
  }
  return failed;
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
HWY_EXPORT(rows_to_points);
HWY_EXPORT(rows_from_points);

planar::RegisterBlocking planar::register_blocking() {
  return HWY_DYNAMIC_DISPATCH(target_registers)();
}
void planar::deinterleave(const float* pixels, int channels, Index count, float* planar,
                          Index stride) {
  HWY_DYNAMIC_DISPATCH(split)(pixels, channels, count, planar, stride);
}
void planar::interleave(const float* planar, Index stride, int channels, Index count,
                        float* pixels) {
  HWY_DYNAMIC_DISPATCH(join)(planar, stride, channels, count, pixels);
}
void planar::multiply(const Line& line) { HWY_DYNAMIC_DISPATCH(multiply_line)(line); }
void planar::to_points(const Patch& patch, const Patch& points) {
  HWY_DYNAMIC_DISPATCH(rows_to_points)(patch, points);
}
planar::TileBlocks planar::from_points(const Patch& points, const float* bias,
                                       const fast_conv::RangeLimit& limit) {
  return HWY_DYNAMIC_DISPATCH(rows_from_points)(points, bias, limit);
}

}  // namespace tilewise::cpu
#endif
