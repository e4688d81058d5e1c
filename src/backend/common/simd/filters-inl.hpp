// The filters of a warp. A fragment: see basics-inl.hpp. It needs portable_math-inl.hpp.

// The filter at distance t >= 0.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V filter(D d, Interpolation interpolation, V t) {
  const auto set = [&](double v) HWY_ATTR { return hn::Set(d, static_cast<hn::TFromD<D>>(v)); };
  const auto horner = [&](V sum, double c) HWY_ATTR { return hn::Add(hn::Mul(sum, t), set(c)); };
  if (interpolation == Interpolation::linear) return hn::Max(hn::Sub(set(1), t), set(0));
  if (interpolation == Interpolation::cubic) {  // Catmull-Rom.
    const V inner = horner(hn::Mul(horner(set(1.5), -2.5), t), 1);
    const V outer = horner(horner(horner(set(-0.5), 2.5), -4), 2);
    return hn::IfThenElse(hn::Lt(t, set(1)), inner, hn::IfThenElseZero(hn::Lt(t, set(2)), outer));
  }
  const V sines = hn::Mul(portable::sin_of_pi_times(d, t),
                          portable::sin_of_pi_times(d, hn::Mul(t, set(1.0 / 3))));
  const V lobes =
      hn::Div(sines, hn::Mul(hn::Mul(t, t), set(std::numbers::pi * std::numbers::pi / 3)));
  return hn::IfThenElse(hn::Lt(t, set(1e-6)), set(1), hn::IfThenElseZero(hn::Lt(t, set(3)), lobes));
}

// A tap's weight, before the weights are made to add up to 1. `distance` is to the first tap.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V weigh_tap(D d, Interpolation interpolation, hn::TFromD<D> inverse_scale, V distance,
                       Index tap) {
  const V t = hn::Abs(hn::Add(distance, hn::Set(d, static_cast<hn::TFromD<D>>(tap))));
  return filter(d, interpolation, hn::Mul(t, hn::Set(d, inverse_scale)));
}

// The weights of a linear or a cubic filter that is not widened for antialiasing, which have two
// taps and four.
template <class D, size_t kTaps, class V = hn::Vec<D>>
HWY_INLINE void simple_weights(D d, V distance, V (&weights)[kTaps]) {
  if constexpr (kTaps == 2) {
    weights[0] = hn::Add(hn::Set(d, 1), distance);
    weights[1] = hn::Neg(distance);
  } else {
    const V t = hn::Sub(hn::Set(d, -1), distance);  // Past the second tap.
    const V u = hn::Sub(hn::Set(d, 1), t);
    const V dip = hn::Mul(hn::Mul(t, u), hn::Set(d, -0.5));
    weights[0] = hn::Mul(dip, u);
    weights[3] = hn::Mul(dip, t);
    weights[1] = hn::Add(hn::Sub(u, hn::Add(weights[0], weights[0])), weights[3]);
    weights[2] = hn::Add(hn::Sub(t, hn::Add(weights[3], weights[3])), weights[0]);
  }
}

template <class T>
HWY_INLINE Floats weighted(Floats value, Floats weight) {
  const Floats product = hn::Mul(value, weight);
  if constexpr (std::is_integral_v<T>) return product;
  return hn::IfThenZeroElse(hn::Eq(weight, splat(0)), product);  // 0 * NaN must give 0.
}
