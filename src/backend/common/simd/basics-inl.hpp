// The arithmetic that every device shares, written once in Highway's terms.
//
// The files of this folder are fragments, which are included inside a namespace that has `hn`. On
// the CPU that is Highway, once for each instruction set. On a GPU it is
// backend/cuda/kernels/one_lane.hpp, where a vector is one number. This one comes first.

inline constexpr hn::ScalableTag<float> kFloat{};
inline constexpr hn::ScalableTag<int32_t> kInt{};
inline constexpr hn::ScalableTag<uint32_t> kBits{};
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Bits = hn::Vec<hn::ScalableTag<uint32_t>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloat, value); }

/// Comparisons, not Min and Max, so that NaN stays NaN on every instruction set.
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) {
  return hn::IfThenElse(hn::Gt(x, high), high, hn::IfThenElse(hn::Lt(x, low), low, x));
}

/// The maximum, or NaN if either is NaN, as `torch.maximum` gives. `nan_min` does likewise.
HWY_INLINE Floats nan_max(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}

HWY_INLINE Floats nan_min(Floats a, Floats b) { return hn::Neg(nan_max(hn::Neg(a), hn::Neg(b))); }

HWY_INLINE Floats rounded(Floats values) { return hn::Floor(hn::Add(values, splat(0.5F))); }

/// Rounds magnitudes below 2^22 to whole numbers, with ties to even.
HWY_INLINE Floats nearest_even(Floats x) {
  const Floats shifter = splat(0x1.8p23F);
  return hn::Sub(hn::Add(x, shifter), shifter);
}

HWY_INLINE Floats combine(Binary::Kind kind, Floats a, Floats b) {
  switch (kind) {
    case Binary::Kind::add: return hn::Add(a, b);
    case Binary::Kind::subtract: return hn::Sub(a, b);
    case Binary::Kind::multiply: return hn::Mul(a, b);
    case Binary::Kind::divide: return hn::Div(a, b);
    case Binary::Kind::maximum: return nan_max(a, b);
    case Binary::Kind::where: return hn::IfThenElseZero(hn::Ne(a, splat(0)), b);
    case Binary::Kind::minimum: break;
  }
  return nan_min(a, b);
}

HWY_INLINE Floats apply_relu_clip(const ReluClip& relu_clip, Floats x) {
  const Floats scaled = hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(relu_clip.slope)), x);
  return clamp(scaled, splat(relu_clip.low), splat(relu_clip.high));
}

HWY_INLINE Floats hard_swish(Floats x) {
  const Floats ramp = hn::MulAdd(x, splat(1.0F / 6), splat(0.5F));
  return hn::Mul(x, hn::Min(hn::Max(ramp, splat(0)), splat(1)));
}

/// x / (1 + exp(-x)), within 3e-7 of x. NaN gives NaN.
HWY_INLINE Floats silu(Floats x) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  constexpr float kBias =
      127;  // float32's exponent bias. One past the highest exponent is infinity.
  constexpr int kFractionBits = 23;
  const Floats held = hn::Min(hn::Max(x, splat(-(kBias + 1) / kLog2E)), splat(kBias / kLog2E));
  // Adding this rounds to a whole number, and leaves that in the low bits with the bias.
  const Floats shifter = splat(0x1.8p23F + kBias);
  const Floats shifted = hn::NegMulAdd(held, splat(kLog2E), shifter);
  const Floats rest = hn::NegMulAdd(held, splat(kLog2E), hn::Sub(shifter, shifted));
  const Floats scale =
      hn::BitCast(kFloat, hn::ShiftLeft<kFractionBits>(hn::BitCast(kBits, shifted)));
  // 2^rest is about above / below. That shares the one division, and has lower latency than a
  // polynomial.
  const Floats even = hn::MulAdd(rest, rest, splat(25.0391067F));
  const Floats odd = splat(8.67783884F);
  const Floats above = hn::MulAdd(rest, odd, even);
  const Floats below = hn::NegMulAdd(rest, odd, even);
  return hn::Mul(x, hn::Div(below, hn::MulAdd(above, scale, below)));
}
