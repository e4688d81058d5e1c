#include "backend/cpu/statistic_kernels.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/statistic_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using Kind = GlobalPool::Kind;

template <Kind kKind>
void accumulate_as(const Row& in, double* totals) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  const auto lanes = static_cast<Index>(hn::Lanes(wide));
  // In the pixels' order, a few at a time: the cache sees one stream, and the sums do not wait.
  constexpr Index kTogether = 8;
  for (Index first = 0; first < in.pixels; first += kTogether) {
    const Index end = std::min(first + kTogether, in.pixels);
    for (Index c = 0; c < in.channels; c += lanes) {
      const Index count = std::min(lanes, in.channels - c);
      const auto load = [&](auto tag, const auto* from) HWY_ATTR {
        return count == lanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
      };
      auto total = load(wide, totals + c);
      auto squares = hn::Zero(wide);
      for (Index i = first; i < end; ++i) {
        const auto x = hn::PromoteTo(wide, load(narrow, in[i] + c));
        if constexpr (kKind == Kind::maximum)
          total = hn::IfThenElse(hn::Or(hn::Gt(x, total), hn::IsNaN(x)), x, total);
        if constexpr (kKind != Kind::maximum) total = hn::Add(total, x);
        if constexpr (kKind == Kind::moments) squares = hn::MulAdd(x, x, squares);
      }
      hn::StoreN(total, wide, totals + c, count);
      if constexpr (kKind == Kind::moments) {
        double* at = totals + in.channels + c;
        hn::StoreN(hn::Add(squares, load(wide, at)), wide, at, count);
      }
    }
  }
}

void accumulate_row(Kind kind, const Row& in, double* totals) {
  if (kind == Kind::moments) return accumulate_as<Kind::moments>(in, totals);
  if (kind == Kind::maximum) return accumulate_as<Kind::maximum>(in, totals);
  accumulate_as<Kind::sum>(in, totals);
}

float mean_of(const float* values, Index count) {
  Floats sum = splat(0);
  for (Index c = 0; c < count; c += kLanes) sum = hn::Add(sum, load_up_to(values + c, count - c));
  return hn::ReduceSum(kFloat, sum) / static_cast<float>(count);
}

void pool_channels(const ChannelPool& op, const Row& in, const Row& out) {
  const Index group = in.channels / out.channels;
  for (Index i = 0; i < out.pixels; ++i) {
    for (Index c = 0; c < out.channels; ++c) {
      const float* values = in[i] + c * group;
      float result = op.maximum ? values[0] : mean_of(values, group);
      for (Index k = 1; k < group && op.maximum; ++k)
        result = values[k] > result || std::isnan(values[k]) ? values[k] : result;
      out[i][c] = result;
    }
  }
}

HWY_INLINE Floats scaled(const Standardize& op, Floats x, Index c, Index left) {
  return rectify(op.rectifier,
                 hn::MulAdd(x, load_up_to(&op.gain[c], left), load_up_to(&op.bias[c], left)));
}

void standardize_pixels(const Standardize& op, const Row& in, const Row& out) {
  for (Index i = 0; i < out.pixels; ++i) {
    for (Index first = 0, end = op.group; first < out.channels; first = end, end += op.group) {
      const Floats mean = splat(mean_of(in[i] + first, op.group));
      Floats squares = splat(0);
      for (Index c = first; c < end; c += kLanes) {
        const Floats x = hn::IfThenElseZero(hn::FirstN(kFloat, end - c),
                                            hn::Sub(load_up_to(in[i] + c, end - c), mean));
        squares = hn::MulAdd(x, x, squares);
      }
      const float variance = hn::ReduceSum(kFloat, squares) / static_cast<float>(op.group);
      const Floats factor = splat(1 / std::sqrt(variance + op.epsilon));
      for (Index c = first; c < end; c += kLanes) {
        const Floats x = hn::Mul(hn::Sub(load_up_to(in[i] + c, end - c), mean), factor);
        store_up_to(scaled(op, x, c, end - c), out[i] + c, end - c);
      }
    }
  }
}

void standardize_image(const Standardize& op, const Row& in, const float* moments, const Row& out) {
  const Index channels = out.channels;
  for (Index i = 0; i < out.pixels; ++i) {
    for (Index c = 0; c < channels; c += kLanes) {
      const Index left = channels - c;
      const Floats centred = hn::Sub(load_up_to(in[i] + c, left), load_up_to(moments + c, left));
      store_up_to(scaled(op, hn::Mul(centred, load_up_to(moments + channels + c, left)), c, left),
                  out[i] + c, left);
    }
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(accumulate_row);
HWY_EXPORT(pool_channels);
HWY_EXPORT(standardize_pixels);
HWY_EXPORT(standardize_image);

void accumulate(GlobalPool::Kind kind, const Row& in, double* totals) {
  HWY_DYNAMIC_DISPATCH(accumulate_row)(kind, in, totals);
}

void apply(const ChannelPool& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(pool_channels)(op, in, out);
}

void apply(const Standardize& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(standardize_pixels)(op, in, out);
}

void apply(const Standardize& op, const Row& in, const float* moments, const Row& out) {
  HWY_DYNAMIC_DISPATCH(standardize_image)(op, in, moments, out);
}

}  // namespace tilewise::cpu
#endif
