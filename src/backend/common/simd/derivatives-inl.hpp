// The derivatives of activations-inl.hpp, which comes first. A fragment: see basics-inl.hpp.

HWY_INLINE auto between(Floats x, float low, float high) {
  return hn::And(hn::Gt(x, splat(low)), hn::Lt(x, splat(high)));
}

HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElseZero(hn::Ne(x, splat(0)), hn::CopySign(splat(1), x));
}

// GELU's derivative. GELU is x (1 + odd) / 2, and `slope` is the derivative of odd.
HWY_INLINE Floats gate_slope(Floats x, Floats odd, Floats slope) {
  return hn::Mul(splat(0.5F), hn::MulAdd(x, slope, hn::Add(odd, splat(1))));
}

HWY_INLINE Floats erf_derivative(Floats x) {
  return hn::Mul(splat(2 * std::numbers::inv_sqrtpi_v<float>), exponential(hn::Neg(hn::Mul(x, x))));
}

// 1 - tanh(x)^2 would cancel where tanh is near 1.
TILEWISE_HOST_DEVICE inline Floats logistic_slope(Floats x) {
  return hn::Mul(sigmoid(x), sigmoid(hn::Neg(x)));
}
TILEWISE_HOST_DEVICE inline Floats tanh_slope(Floats x) {
  return hn::Mul(splat(4), logistic_slope(hn::Add(x, x)));
}

TILEWISE_HOST_DEVICE inline Floats derivative(const Activation& op, Floats x) {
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
      return gate_slope(x, error_function(inner), hn::Mul(erf_derivative(inner), factor));
    }
    case Kind::gelu_tanh: {
      const Floats factor = splat(std::sqrt(2 / std::numbers::pi_v<float>));
      const Floats square = hn::Mul(hn::Mul(x, x), splat(kGeluCubic));
      const Floats inner = hn::Mul(hn::MulAdd(square, x, x), factor);
      const Floats slope = hn::Mul(hn::MulAdd(square, splat(3), splat(1)), factor);
      return gate_slope(x, hyperbolic_tangent(inner), hn::Mul(tanh_slope(inner), slope));
    }
    case Kind::erf: return erf_derivative(x);
    case Kind::exp: return exponential(x);
    case Kind::log: return hn::Div(splat(1), x);
    case Kind::power: return op.alpha == 0 ? splat(0) : hn::Mul(alpha, power(x, op.alpha - 1));
    case Kind::sqrt: return hn::Div(splat(0.5F), hn::Sqrt(x));
    case Kind::abs: return sign(x);
    case Kind::quantize:  // The straight-through estimator.
      return hn::IfThenElseZero(between(hn::Div(x, alpha), -op.beta, Grid8::kLast - op.beta),
                                splat(1));
    case Kind::greater: break;
  }
  return splat(0);
}

HWY_INLINE Floats relu_clip_backward(const ReluClip& op, Floats gradient, Floats value) {
  const Floats scaled =
      hn::IfThenElse(hn::Gt(value, splat(0)), gradient, hn::Mul(gradient, splat(op.slope)));
  return hn::IfThenElseZero(between(value, op.low, op.high), scaled);
}
