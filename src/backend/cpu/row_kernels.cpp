#include "backend/cpu/row_kernels.hpp"

#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kPixelsAhead = 8;

// Writes `compute(pixel, channel, channels left)` to each vector of the row.
template <class Compute>
HWY_INLINE void for_each_vector(const Row& out, Compute compute) {
  for (Index i = 0; i < out.pixels; ++i) {
    for (Index c = 0; c < out.channels; c += kLanes) {
      prepare_to_store<1>(out[i + kPixelsAhead] + c, 0);
      store_up_to(compute(i, c, out.channels - c), out[i] + c, out.channels - c);
    }
  }
}

// Maps a dense row as one long pixel, which fills the vectors whatever the channel count.
template <class Function>
HWY_INLINE void map_values(const Row& in, const Row& out, Function function) {
  for_each_vector({out.data, 0, 1, out.pixels * out.channels},
                  [&](Index, Index c, Index left)
                      HWY_ATTR { return function(load_up_to(in.data + c, left)); });
}

HWY_INLINE Floats exponential(Floats x) {
  constexpr float kOverflow = 88.72F;  // Highway's Exp is accurate up to here.
  const Floats finite = hn::Exp(kFloat, clamp(x, splat(-2 * kOverflow), splat(kOverflow)));
  return hn::IfThenElse(hn::Le(x, splat(kOverflow)), finite, hn::Mul(x, splat(kInfinity)));
}

Floats sigmoid(Floats x) { return hn::Div(splat(1), hn::Add(splat(1), exponential(hn::Neg(x)))); }

Floats hyperbolic_tangent(Floats x) {
  constexpr float kSaturated = 20;
  return hn::IfThenElse(hn::IsNaN(x), x,
                        hn::Tanh(kFloat, clamp(x, splat(-kSaturated), splat(kSaturated))));
}

Floats softplus(Floats x) {
  return hn::Add(larger(splat(0), x), hn::Log1p(kFloat, exponential(hn::Neg(hn::Abs(x)))));
}

// Abramowitz and Stegun's formula 7.1.26, within 1.5e-7, with a series near 0.
HWY_INLINE Floats error_function(Floats x) {
  const Floats t = hn::Div(splat(1), hn::MulAdd(splat(0.3275911F), hn::Abs(x), splat(1)));
  Floats sum = splat(1.061405429F);
  for (const float c : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    sum = hn::MulAdd(sum, t, splat(c));
  }
  const Floats square = hn::Mul(x, x);
  const Floats far = hn::NegMulAdd(hn::Mul(sum, t), exponential(hn::Neg(square)), splat(1));
  const Floats series =
      hn::MulAdd(hn::MulAdd(square, splat(0.1F), splat(-1.0F / 3)), square, splat(1));
  const Floats near = hn::Mul(hn::Mul(x, splat(2 * std::numbers::inv_sqrtpi_v<float>)), series);
  return hn::IfThenElse(hn::Lt(square, splat(0.01F)), near, hn::CopySign(far, x));
}

// Highway's Log is for positive, finite values.
Floats logarithm(Floats x) {
  const auto usual = hn::And(hn::Gt(x, splat(0)), hn::IsFinite(x));
  const Floats unusual = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(usual, hn::Log(kFloat, hn::IfThenElse(usual, x, splat(1))), unusual);
}

Floats power(Floats x, float exponent) {
  constexpr float kLargestByProducts = 16;
  if (exponent != std::floor(exponent)) return exponential(hn::Mul(logarithm(x), splat(exponent)));
  Floats result = splat(1);
  if (std::abs(exponent) > kLargestByProducts) {
    result = exponential(hn::Mul(logarithm(hn::Abs(x)), splat(exponent)));
    return std::fmod(exponent, 2.0F) != 0 ? hn::CopySign(result, x) : result;
  }
  for (auto left = static_cast<int>(std::abs(exponent)); left > 0; --left)
    result = hn::Mul(result, x);
  return exponent < 0 ? hn::Div(splat(1), result) : result;
}

HWY_INLINE Floats activate(const Activation& op, Floats x) {
  using Kind = Activation::Kind;
  const auto gate = [&](Floats odd)
                        HWY_ATTR { return hn::Mul(x, hn::MulAdd(odd, splat(0.5F), splat(0.5F))); };
  switch (op.kind) {
    case Kind::elu: {
      constexpr float kSaturated = -30;
      const Floats below = hn::Expm1(kFloat, clamp(x, splat(kSaturated), splat(0)));
      return hn::Mul(splat(op.beta),
                     hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(splat(op.alpha), below), x));
    }
    case Kind::hard_sigmoid:
      return clamp(hn::MulAdd(x, splat(op.alpha), splat(op.beta)), splat(0), splat(1));
    case Kind::hard_swish: return hard_swish(x);
    case Kind::sigmoid: return sigmoid(x);
    case Kind::tanh: return hyperbolic_tangent(x);
    case Kind::softplus: return softplus(x);
    case Kind::softsign: return hn::Div(x, hn::Add(splat(1), hn::Abs(x)));
    case Kind::swish:
      return op.alpha == 1 ? silu(x) : hn::Mul(x, sigmoid(hn::Mul(x, splat(op.alpha))));
    case Kind::log: return logarithm(x);
    case Kind::power: return power(x, op.alpha);
    case Kind::mish: return hn::Mul(x, hyperbolic_tangent(softplus(x)));
    case Kind::gelu:
      return gate(error_function(hn::Mul(x, splat(1 / std::numbers::sqrt2_v<float>))));
    case Kind::gelu_tanh: {
      const Floats cubic = hn::MulAdd(hn::Mul(hn::Mul(x, x), splat(0.044715F)), x, x);
      return gate(
          hyperbolic_tangent(hn::Mul(cubic, splat(std::sqrt(2 / std::numbers::pi_v<float>)))));
    }
    case Kind::erf: return error_function(x);
    case Kind::exp: return exponential(x);
    case Kind::sqrt: return hn::Sqrt(x);
    case Kind::abs: return hn::Abs(x);
    case Kind::step: break;
  }
  return hn::IfThenElseZero(hn::Gt(x, splat(op.alpha)), splat(1));
}

void rectify_row(const Rectifier& op, const Row& in, const Row& out) {
  map_values(in, out, [op](Floats x) HWY_ATTR { return rectify(op, x); });
}

HWY_FLATTEN void activate_row(const Activation& op, const Row& in, const Row& out) {
  const auto function = [op](Floats x) HWY_ATTR { return activate(op, x); };
  if (out.stride == out.channels) return map_values(in, out, function);
  for (Index i = 0; i < out.pixels; ++i)
    map_values({in[i]}, {out[i], 0, 1, out.channels}, function);
}

void affine_row(const ChannelAffine& op, const Row& in, const Row& out) {
  const float* negative = (op.negative_scale.empty() ? op.scale : op.negative_scale).data();
  for_each_vector(out, [&](Index i, Index c, Index left) HWY_ATTR {
    const Floats x = load_up_to(in[i] + c, left);
    const Floats scale = hn::IfThenElse(hn::Lt(x, splat(0)), load_up_to(negative + c, left),
                                        load_up_to(&op.scale[c], left));
    return hn::MulAdd(x, scale, load_up_to(&op.shift[c], left));
  });
}

void softmax_row(const Softmax& op, const Row& in, const Row& out) {
  const Index channels = out.channels;
  const auto shift = [&](const float* from, Index i, float by) HWY_ATTR {
    for (Index c = 0; c < channels; ++c) out[i][c] = from[c] - by;
  };
  for (Index i = 0; i < out.pixels; ++i)
    shift(in[i], i, *std::max_element(in[i], in[i] + channels));
  if (!op.logarithm) map_values(out, out, [](Floats x) HWY_ATTR { return exponential(x); });
  for (Index i = 0; i < out.pixels; ++i) {
    float total = 0;
    for (Index c = 0; c < channels; ++c) total += op.logarithm ? std::exp(out[i][c]) : out[i][c];
    if (op.logarithm) {
      shift(out[i], i, std::log(total));
    } else {
      for (Index c = 0; c < channels; ++c) out[i][c] /= total;
    }
  }
}

HWY_INLINE Floats combine(Binary::Kind kind, Floats a, Floats b) {
  switch (kind) {
    case Binary::Kind::add: return hn::Add(a, b);
    case Binary::Kind::subtract: return hn::Sub(a, b);
    case Binary::Kind::multiply: return hn::Mul(a, b);
    case Binary::Kind::divide: return hn::Div(a, b);
    case Binary::Kind::maximum: return larger(a, b);
    case Binary::Kind::where: return hn::IfThenElseZero(hn::Ne(a, splat(0)), b);
    case Binary::Kind::minimum: break;
  }
  return hn::Neg(larger(hn::Neg(a), hn::Neg(b)));
}

HWY_FLATTEN void binary_row(const Binary& op, const Row& a, const Row& b, const Row& out) {
  const auto operand = [](const Row& row, Index i, Index c, Index left) HWY_ATTR {
    return row.channels == 1 ? splat(*row[i]) : load_up_to(row[i] + c, left);
  };
  const auto combine_as = [&](Binary::Kind kind) HWY_ATTR {
    for_each_vector(Row(out), [=](Index i, Index c, Index left) HWY_ATTR {
      return combine(kind, operand(a, i, c, left), operand(b, i, c, left));
    });
  };
  // The usual two get loops of their own.
  if (op.kind == Binary::Kind::add) return combine_as(Binary::Kind::add);
  if (op.kind == Binary::Kind::multiply) return combine_as(Binary::Kind::multiply);
  combine_as(op.kind);
}

template <bool kMaximum>
void gather_taps(float fill, std::span<const RowTap> rows, const Tap* columns, const Index* starts,
                 const Row& out) {
  for_each_vector(Row(out), [=](Index i, Index c, Index left) HWY_ATTR {
    if (rows.empty() || starts[i] == starts[i + 1]) return splat(fill);
    Floats result = splat(kMaximum ? -kInfinity : 0);
    // Row by row, so that a vast window's small terms are not rounded away.
    for (const RowTap& row : rows) {
      Floats line = splat(kMaximum ? -kInfinity : 0);
      for (const Tap* tap = columns + starts[i]; tap != columns + starts[i + 1]; ++tap) {
        const Floats x = load_up_to(row.data + tap->index + c, left);
        line = kMaximum ? larger(line, x) : hn::MulAdd(x, splat(tap->weight), line);
      }
      result = kMaximum ? larger(result, line) : hn::MulAdd(line, splat(row.weight), result);
    }
    return result;
  });
}

void gather_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                const Index* starts, const Row& out) {
  (op.maximum ? gather_taps<true> : gather_taps<false>)(op.fill, rows, columns, starts, out);
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(rectify_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(affine_row);
HWY_EXPORT(softmax_row);
HWY_EXPORT(binary_row);
HWY_EXPORT(gather_row);

void apply(const Rectifier& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(rectify_row)(op, in, out);
}

void apply(const Activation& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(activate_row)(op, in, out);
}

void apply(const ChannelAffine& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(affine_row)(op, in, out);
}

void apply(const Softmax& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(softmax_row)(op, in, out);
}

void apply(const ArgMax& /*op*/, const Row& in, const Row& out) {
  for (Index i = 0; i < out.pixels; ++i) {
    *out[i] = static_cast<float>(std::max_element(in[i], in[i] + in.channels) - in[i]);
  }
}

void apply(const Binary& op, const Row& left, const Row& right, const Row& out) {
  HWY_DYNAMIC_DISPATCH(binary_row)(op, left, right, out);
}

void resample_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                  const Index* starts, const Row& out) {
  HWY_DYNAMIC_DISPATCH(gather_row)(op, rows, columns, starts, out);
}

}  // namespace tilewise::cpu
#endif
