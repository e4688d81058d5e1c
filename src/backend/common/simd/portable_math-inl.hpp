// Functions that give the same bits on every processor. Highway's own fuse multiplies and adds
// where they can, and so do not. A fragment: see basics-inl.hpp.

namespace portable {

inline constexpr int kMantissaBits = 23;

/// The coefficients go from the constant up.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return hn::Add(splat(constant), hn::Mul(x, polynomial(x, rest...)));
  }
}

/// For normal numbers above 0. NaN and infinity give NaN.
HWY_INLINE Floats logarithm(Floats x) {
  // x is m 2^e, with m within a factor of the root of 2 from 1.
  const Ints lowest = hn::BitCast(kInt, splat(1 / std::numbers::sqrt2_v<float>));
  const Ints e = hn::ShiftRight<kMantissaBits>(hn::Sub(hn::BitCast(kInt, x), lowest));
  const Floats m =
      hn::BitCast(kFloat, hn::Sub(hn::BitCast(kInt, x), hn::ShiftLeft<kMantissaBits>(e)));
  const Floats s = hn::Div(hn::Sub(m, splat(1)), hn::Add(m, splat(1)));
  const Floats of_m =
      hn::Mul(s, polynomial(hn::Mul(s, s), 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9));
  const Floats of_e = hn::Mul(hn::ConvertTo(kFloat, e), splat(std::numbers::ln2_v<float>));
  return hn::Add(hn::Add(of_m, of_e), hn::Sub(x, x));
}

/// The result saturates near the largest and the smallest normal numbers.
HWY_INLINE Floats exponential(Floats x) {
  constexpr float kLn2High = 0.693359375F;  // Few bits, so that its multiples are exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  x = clamp(x, splat(-86), splat(88));
  const Floats e = hn::Round(hn::Mul(x, splat(std::numbers::log2e_v<float>)));
  const Floats r = hn::Sub(hn::Sub(x, hn::Mul(e, splat(kLn2High))), hn::Mul(e, splat(kLn2Low)));
  const Ints power = hn::Add(hn::BitCast(kInt, splat(1)),
                             hn::ShiftLeft<kMantissaBits>(hn::ConvertInRangeTo(kInt, e)));
  return hn::Mul(
      polynomial(r, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040),
      hn::BitCast(kFloat, power));
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V sin_of_pi_times(D d, V t) {
  using Real = hn::TFromD<D>;
  const V turn = hn::Sub(t, hn::Mul(hn::Set(d, 2), hn::Round(hn::Mul(t, hn::Set(d, 0.5)))));
  const V folded = hn::IfThenElse(hn::Gt(hn::Abs(turn), hn::Set(d, 0.5)),
                                  hn::Sub(hn::CopySign(hn::Set(d, 1), turn), turn), turn);
  const V x = hn::Mul(folded, hn::Set(d, std::numbers::pi_v<Real>));
  const V square = hn::Mul(x, x);
  V series = hn::Set(d, 1);
  constexpr int kDegree = sizeof(Real) == sizeof(float) ? 13 : 21;
  HWY_UNROLL(10)
  for (int n = kDegree; n > 1; n -= 2) {  // Taylor's, to the type's precision on a quarter turn.
    const V term = hn::Mul(square, hn::Set(d, Real{1} / static_cast<Real>(n * (n - 1))));
    series = hn::Sub(hn::Set(d, 1), hn::Mul(term, series));
  }
  return hn::Mul(x, series);
}

}  // namespace portable
