#include "backend/cpu/pullback_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pullback_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

// Takes dense rows as one long pixel, which fills the vectors whatever the channel count.
template <class Function>
HWY_INLINE void map_pairs(const Row& dy, const Row& x, const Row& dx, Function function) {
  for_each_vector({dx.data, 0, 1, dx.pixels * dx.channels},
                  [=](Index, Index c, Index left) HWY_ATTR {
                    return function(load_up_to(dy.data + c, left), load_up_to(x.data + c, left));
                  });
}

HWY_INLINE auto between(Floats x, float low, float high) {
  return hn::And(hn::Gt(x, splat(low)), hn::Lt(x, splat(high)));
}

HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElseZero(hn::Ne(x, splat(0)), hn::CopySign(splat(1), x));
}

// Of x (1 + odd) / 2, given the derivative of odd.
HWY_INLINE Floats gate_slope(Floats x, Floats odd, Floats slope) {
  return hn::Mul(splat(0.5F), hn::MulAdd(x, slope, hn::Add(odd, splat(1))));
}

HWY_INLINE Floats bell(Floats x) {
  return hn::Mul(splat(2 * std::numbers::inv_sqrtpi_v<float>), exponential(hn::Neg(hn::Mul(x, x))));
}

// 1 - tanh(x)^2 would cancel where tanh is near 1.
Floats logistic_slope(Floats x) { return hn::Mul(sigmoid(x), sigmoid(hn::Neg(x))); }
Floats tanh_slope(Floats x) { return hn::Mul(splat(4), logistic_slope(hn::Add(x, x))); }

Floats derivative(const Activation& op, Floats x) {
  using Kind = Activation::Kind;
  const Floats alpha = splat(op.alpha);
  switch (op.kind) {
    case Kind::elu:
      return hn::Mul(splat(op.beta),
                     hn::IfThenElse(hn::Gt(x, splat(0)), splat(1), hn::Mul(alpha, exponential(x))));
    case Kind::hard_sigmoid:
      return hn::IfThenElseZero(between(hn::MulAdd(x, alpha, splat(op.beta)), 0, 1), alpha);
    case Kind::hard_swish:
      return hn::IfThenElse(between(x, -3, 3), hn::MulAdd(x, splat(1.0F / 3), splat(0.5F)),
                            hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1)));
    case Kind::sigmoid: return logistic_slope(x);
    case Kind::tanh: return tanh_slope(x);
    case Kind::softplus: return sigmoid(x);
    case Kind::softsign: return power(hn::Add(splat(1), hn::Abs(x)), -2);
    case Kind::swish: {
      const Floats inner = hn::Mul(x, alpha);
      const Floats gate = sigmoid(inner);
      return hn::Mul(gate, hn::MulAdd(inner, hn::Sub(splat(1), gate), splat(1)));
    }
    case Kind::mish: {
      const Floats inner = softplus(x);
      return hn::MulAdd(hn::Mul(x, sigmoid(x)), tanh_slope(inner), hyperbolic_tangent(inner));
    }
    case Kind::gelu: {
      const Floats factor = splat(1 / std::numbers::sqrt2_v<float>);
      const Floats inner = hn::Mul(x, factor);
      return gate_slope(x, error_function(inner), hn::Mul(bell(inner), factor));
    }
    case Kind::gelu_tanh: {
      const Floats factor = splat(std::sqrt(2 / std::numbers::pi_v<float>));
      const Floats square = hn::Mul(hn::Mul(x, x), splat(kGeluCubic));
      const Floats inner = hn::Mul(hn::MulAdd(square, x, x), factor);
      const Floats slope = hn::Mul(hn::MulAdd(square, splat(3), splat(1)), factor);
      return gate_slope(x, hyperbolic_tangent(inner), hn::Mul(tanh_slope(inner), slope));
    }
    case Kind::erf: return bell(x);
    case Kind::exp: return exponential(x);
    case Kind::log: return hn::Div(splat(1), x);
    case Kind::power: return op.alpha == 0 ? splat(0) : hn::Mul(alpha, power(x, op.alpha - 1));
    case Kind::sqrt: return hn::Div(splat(0.5F), hn::Sqrt(x));
    case Kind::abs: return sign(x);
    case Kind::step: break;
  }
  return splat(0);
}

void unrectify_row(const Rectifier& op, const Row& dy, const Row& y, const Row& dx) {
  map_pairs(dy, y, dx, [op](Floats gradient, Floats value) HWY_ATTR {
    const Floats scaled =
        hn::IfThenElse(hn::Gt(value, splat(0)), gradient, hn::Mul(gradient, splat(op.slope)));
    return hn::IfThenElseZero(between(value, op.low, op.high), scaled);
  });
}

void deactivate_row(const Activation& op, const Row& dy, const Row& x, const Row& dx) {
  map_pairs(dy, x, dx, [op](Floats gradient, Floats value) HWY_ATTR {
    return hn::Mul(gradient, derivative(op, value));
  });
}

void unscale_row(const ChannelAffine& op, const Row& dy, const Row& x, const Row& dx) {
  for_each_vector(dx, [&](Index i, Index c, Index left) HWY_ATTR {
    const Floats scale =
        hn::IfThenElse(hn::Gt(load_up_to(x[i] + c, left), splat(0)), load_up_to(&op.scale[c], left),
                       load_up_to(&op.negative_scale[c], left));
    return hn::Mul(load_up_to(dy[i] + c, left), scale);
  });
}

void unstandardize_row(const Unstandardize& op, const Row& dy, const Row& x, const Row& share,
                       const Row& dx) {
  for_each_vector(dx, [&](Index i, Index c, Index left) HWY_ATTR {
    const auto load = [&](const float* from) HWY_ATTR { return load_up_to(from + c, left); };
    const Floats through_moments = hn::MulAdd(
        load(op.slope.data()), hn::Sub(load(x[i]), load(op.mean)), load(op.level.data()));
    return hn::NegMulAdd(splat(*share[i]), through_moments,
                         hn::Mul(load(op.direct.data()), load(dy[i])));
  });
}

void unpool_row(std::span<const PlacedRow> rows, const Tap* columns, const Index* starts,
                float place, const Row& dx) {
  for_each_vector(Row(dx), [=](Index i, Index c, Index left) HWY_ATTR {
    Floats sum = splat(0);
    for (const Tap* tap = columns + starts[i]; tap != columns + starts[i + 1]; ++tap) {
      const Floats own = splat(place + tap->weight);
      for (const PlacedRow& row : rows) {
        const auto won = hn::Eq(load_up_to(row.places + tap->index + c, left), own);
        sum = hn::MaskedAddOr(sum, won, sum, load_up_to(row.dy + tap->index + c, left));
      }
    }
    return sum;
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(unrectify_row);
HWY_EXPORT(deactivate_row);
HWY_EXPORT(unscale_row);
HWY_EXPORT(unstandardize_row);
HWY_EXPORT(unpool_row);

void pull_back(const Rectifier& op, const Row& dy, const Row& y, const Row& dx) {
  HWY_DYNAMIC_DISPATCH(unrectify_row)(op, dy, y, dx);
}

void pull_back(const Activation& op, const Row& dy, const Row& x, const Row& dx) {
  HWY_DYNAMIC_DISPATCH(deactivate_row)(op, dy, x, dx);
}

void pull_back(const ChannelAffine& op, const Row& dy, const Row& x, const Row& dx) {
  HWY_DYNAMIC_DISPATCH(unscale_row)(op, dy, x, dx);
}

void pull_back(const Softmax& op, const Row& dy, const Row& y, const Row& dx) {
  for (Index i = 0; i < dx.pixels; ++i) {
    double total = 0;
    for (Index c = 0; c < dx.channels; ++c) total += op.logarithm ? dy[i][c] : dy[i][c] * y[i][c];
    for (Index c = 0; c < dx.channels; ++c) {
      dx[i][c] = static_cast<float>(op.logarithm ? dy[i][c] - std::exp(y[i][c]) * total
                                                 : y[i][c] * (dy[i][c] - total));
    }
  }
}

void pull_back(const ChannelPool& op, const Row& dy, const Row& x, const Row& dx) {
  const Index group = dx.channels / dy.channels;
  for (Index i = 0; i < dx.pixels; ++i) {
    for (Index c = 0; c < dy.channels; ++c) {
      const float* values = x[i] + c * group;
      float* out = dx[i] + c * group;
      std::fill_n(out, group, op.maximum ? 0 : dy[i][c] / static_cast<float>(group));
      if (op.maximum) out[std::max_element(values, values + group) - values] = dy[i][c];
    }
  }
}

void pull_back(const Standardize& op, const Row& dy, const Row& x, const Row& dx) {
  for (Index i = 0; i < dx.pixels; ++i) {
    for (Index first = 0; first < dx.channels; first += op.group) {
      const auto mean_of = [&](auto value) {
        double sum = 0;
        for (Index c = first; c < first + op.group; ++c) sum += value(c);
        return sum / op.group;
      };
      const double mean = mean_of([&](Index c) { return x[i][c]; });
      const auto centred = [&](Index c) { return x[i][c] - mean; };
      const auto scaled = [&](Index c) { return double{dy[i][c]} * op.gain[c]; };
      const double variance =
          mean_of([&](Index c) { return centred(c) * centred(c); }) + op.epsilon;
      const double level = mean_of(scaled);
      const double slope = mean_of([&](Index c) { return scaled(c) * centred(c); }) / variance;
      const double factor = 1 / std::sqrt(variance);
      for (Index c = first; c < first + op.group; ++c)
        dx[i][c] = static_cast<float>(factor * (scaled(c) - level - slope * centred(c)));
    }
  }
}

Unstandardize::Unstandardize(const Standardize& op, const float* moments, const float* products)
    : mean(moments) {
  const Index channels = std::ssize(op.gain);
  for (Index first = 0; first < channels; first += op.group) {
    const auto gained = [&](const float* sums) {
      return std::transform_reduce(sums, sums + op.group, &op.gain[first], 0.0) / op.group;
    };
    const double factor = moments[channels + first];
    level.resize(first + op.group, static_cast<float>(factor * gained(products + first)));
    slope.resize(first + op.group,
                 static_cast<float>(factor * factor * gained(products + channels + first)));
    for (Index c = first; c < first + op.group; ++c)
      direct.push_back(static_cast<float>(factor * op.gain[c]));
  }
}

void pull_back(const Unstandardize& op, const Row& dy, const Row& x, const Row& share,
               const Row& dx) {
  HWY_DYNAMIC_DISPATCH(unstandardize_row)(op, dy, x, share, dx);
}

void pull_back_maximum(std::span<const PlacedRow> rows, const Tap* columns, const Index* starts,
                       float place, const Row& dx) {
  HWY_DYNAMIC_DISPATCH(unpool_row)(rows, columns, starts, place, dx);
}

}  // namespace tilewise::cpu
#endif
