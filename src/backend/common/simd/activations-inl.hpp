// The functions of `Activation`. A fragment: see basics-inl.hpp.

inline constexpr float kGeluCubic = 0.044715F;

HWY_INLINE Floats exponential(Floats x) {
  constexpr float kOverflow = 88.72F;  // Highway's Exp is accurate up to here.
  const Floats finite = hn::Exp(kFloat, clamp(x, splat(-2 * kOverflow), splat(kOverflow)));
  return hn::IfThenElse(hn::Le(x, splat(kOverflow)), finite, hn::Mul(x, splat(kInfinity)));
}

TILEWISE_HOST_DEVICE inline Floats sigmoid(Floats x) {
  return hn::Div(splat(1), hn::Add(splat(1), exponential(hn::Neg(x))));
}

TILEWISE_HOST_DEVICE inline Floats hyperbolic_tangent(Floats x) {
  constexpr float kSaturated = 20;
  return hn::IfThenElse(hn::IsNaN(x), x,
                        hn::Tanh(kFloat, clamp(x, splat(-kSaturated), splat(kSaturated))));
}

TILEWISE_HOST_DEVICE inline Floats softplus(Floats x) {
  return hn::Add(nan_max(splat(0), x), hn::Log1p(kFloat, exponential(hn::Neg(hn::Abs(x)))));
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

// max(x, 0) - |x| Q(|x|), where Q is the normal distribution's upper tail. A fitted polynomial
// gives the binary logarithm of Q, and the result is within 3e-7 of the smaller of |x| and 1.
HWY_INLINE Floats gelu(Floats x) {
  constexpr float kSaturated = 12;
  constexpr int kFractionBits = 23;
  const Floats size = hn::Min(hn::Abs(x), splat(kSaturated));
  Floats exponent = splat(2.38610134e-5F);
  for (const float c :
       {-6.8933749e-4F, 7.82349485e-3F, -0.053027655F, -0.459041522F, -1.15112184F, -1.0F})
    exponent = hn::MulAdd(exponent, size, splat(c));
  // Adding this rounds to a whole number, and leaves that in the low bits with float32's bias.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::Add(exponent, shifter);
  const Floats rest = hn::Sub(exponent, hn::Sub(shifted, shifter));
  Floats tail = splat(1.32646545e-3F);
  for (const float c : {9.67151933e-3F, 0.0555073398F, 0.24022242F, 0.693146977F, 1.0F})
    tail = hn::MulAdd(tail, rest, splat(c));
  const Floats scale =
      hn::BitCast(kFloat, hn::ShiftLeft<kFractionBits>(hn::BitCast(kBits, shifted)));
  return hn::NegMulAdd(hn::Mul(size, scale), tail, hn::IfThenZeroElse(hn::Lt(x, splat(0)), x));
}

// Highway's Log is for positive, finite values.
TILEWISE_HOST_DEVICE inline Floats logarithm(Floats x) {
  const auto usual = hn::And(hn::Gt(x, splat(0)), hn::IsFinite(x));
  const Floats unusual = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(usual, hn::Log(kFloat, hn::IfThenElse(usual, x, splat(1))), unusual);
}

TILEWISE_HOST_DEVICE inline Floats power(Floats x, float exponent) {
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
    case Kind::gelu: return gelu(x);
    case Kind::gelu_tanh: {
      const Floats cubic = hn::MulAdd(hn::Mul(hn::Mul(x, x), splat(kGeluCubic)), x, x);
      return gate(
          hyperbolic_tangent(hn::Mul(cubic, splat(std::sqrt(2 / std::numbers::pi_v<float>)))));
    }
    case Kind::erf: return error_function(x);
    case Kind::exp: return exponential(x);
    case Kind::sqrt: return hn::Sqrt(x);
    case Kind::abs: return hn::Abs(x);
    case Kind::quantize: {
      const Floats steps =
          clamp(hn::Div(x, splat(op.alpha)), splat(-op.beta), splat(Grid8::kLast - op.beta));
      return hn::Mul(nearest_even(steps), splat(op.alpha));
    }
    case Kind::greater: break;
  }
  return hn::IfThenElseZero(hn::Gt(x, splat(op.alpha)), splat(1));
}
