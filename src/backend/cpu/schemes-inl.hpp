// The vector side of each scheme in schemes.hpp. `to_points` and `from_points` read with `get(i)`
// and write with `put(i, vector)`. Highway compiles this once for each instruction set.

#if defined(TILEWISE_SCHEMES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_SCHEMES_INL
#undef TILEWISE_SCHEMES_INL
#else
#define TILEWISE_SCHEMES_INL
#endif

#include "backend/cpu/schemes.hpp"
#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// Calls `visit` with each of `kCount` indices as a constant.
template <Index kCount, class Visit>
HWY_INLINE void unrolled(Visit visit) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(visit);
    visit(std::integral_constant<Index, kCount - 1>{});
  }
}

/// The factor is a constant, so a 1 costs nothing.
HWY_INLINE Floats scaled(double factor, Floats x) {
  return factor == 1 ? x : hn::Mul(splat(static_cast<float>(factor)), x);
}
HWY_INLINE Floats add_scaled(double factor, Floats x, Floats sum) {
  if (factor == 1) return hn::Add(sum, x);
  return factor == -1 ? hn::Sub(sum, x) : hn::MulAdd(splat(static_cast<float>(factor)), x, sum);
}

template <Index kPointCount, Index kTileSide>
struct AtRoots {
  static constexpr Index kPatch = kPointCount;
  static constexpr Index kPoints = kPointCount;
  static constexpr Index kTile = kTileSide;
  static constexpr Index kPairs = kPoints / 2 - 1;

  // The coefficients of the product of (x - root^2), over the roots but for one.
  static constexpr std::array<double, kPairs + 1> product_without(Index left_out) {
    std::array<double, kPairs + 1> c = {1};
    for (Index j = 0; j < kPairs; ++j) {
      const double square = winograd::kRoots<kPoints>[j] * winograd::kRoots<kPoints>[j];
      for (Index i = kPairs; i >= 0 && j != left_out; --i)
        c[i] = (i > 0 ? c[i - 1] : 0) - square * c[i];
    }
    return c;
  }

  // Weights every other sample by those coefficients.
  template <Index kLeftOut>
  static HWY_INLINE Floats weigh(const Floats* samples) {
    constexpr auto kFactors = product_without(kLeftOut);
    constexpr Index kDegree = kLeftOut < 0 ? kPairs : kPairs - 1;
    Floats sum = samples[2 * kDegree];
    unrolled<kDegree>([&](auto i) HWY_ATTR { sum = add_scaled(kFactors[i], samples[2 * i], sum); });
    return sum;
  }

  template <class Get, class Put>
  static HWY_INLINE void to_points(Get get, Put put) {
    Floats d[kPatch];
    unrolled<kPatch>([&](auto i) HWY_ATTR { d[i] = get(i); });
    put(0, weigh<-1>(d));
    unrolled<kPairs>([&](auto j) HWY_ATTR {
      const Floats even = weigh<j>(d + 2);
      const Floats odd = weigh<j>(d + 1);
      put(1 + 2 * j, add_scaled(winograd::kRoots<kPoints>[j], odd, even));
      put(2 + 2 * j, add_scaled(-winograd::kRoots<kPoints>[j], odd, even));
    });
    put(kPoints - 1, weigh<-1>(d + 1));
  }

  static constexpr double power(Index root, Index exponent) {
    return exponent == 0 ? 1 : winograd::kRoots<kPoints>[root] * power(root, exponent - 1);
  }

  template <class Get, class Put>
  static HWY_INLINE void from_points(Get get, Put put) {
    Floats parts[2][kPairs];  // Even and odd.
    unrolled<kPairs>([&](auto j) HWY_ATTR {
      const Floats plus = get(1 + 2 * j);
      const Floats minus = get(2 + 2 * j);
      parts[0][j] = hn::Add(plus, minus);
      parts[1][j] = hn::Sub(plus, minus);
    });
    unrolled<kTile>([&](auto i) HWY_ATTR {
      constexpr bool kAtEnd = i == 0 || i == kTile - 1;
      Floats sum = hn::Zero(kFloat);
      if constexpr (kAtEnd) sum = get(i == 0 ? 0 : kPoints - 1);
      unrolled<kPairs>([&](auto j) HWY_ATTR {
        constexpr double kFactor = power(j, decltype(i)::value);
        const Floats part = parts[i % 2][j];
        sum = j == 0 && !kAtEnd ? scaled(kFactor, part) : add_scaled(kFactor, part, sum);
      });
      put(i, sum);
    });
  }

  /// The transpose of `from_points`, which takes a tile's gradient to the points.
  template <class Get, class Put>
  static HWY_INLINE void back_to_points(Get get, Put put) {
    Floats d[kTile];
    unrolled<kTile>([&](auto i) HWY_ATTR { d[i] = get(i); });
    put(0, d[0]);
    unrolled<kPairs>([&](auto j) HWY_ATTR {
      Floats parts[2];  // Even and odd.
      unrolled<kTile>([&](auto i) HWY_ATTR {
        constexpr double kFactor = power(decltype(j)::value, decltype(i)::value);
        parts[i % 2] = i < 2 ? scaled(kFactor, d[i]) : add_scaled(kFactor, d[i], parts[i % 2]);
      });
      put(1 + 2 * j, hn::Add(parts[0], parts[1]));
      put(2 + 2 * j, hn::Sub(parts[0], parts[1]));
    });
    put(kPoints - 1, d[kTile - 1]);
  }
};

struct AtFrequencies {
  static constexpr Index kPatch = winograd::kFourierPatch;
  static constexpr Index kPoints = winograd::kFourierPoints;
  static constexpr Index kTile = kPatch - winograd::kFourierKernels.begin + 1;  // At most.

  struct Complex {
    Floats real;
    Floats imaginary;
  };

  // Turns by `steps` sixteenths of a circle, from -4 to 4.
  static HWY_INLINE Complex turned(const Complex& z, Index steps) {
    constexpr float kCosines[] = {1, 0.92387953251F, 0.70710678119F, 0.38268343237F, 0};
    if (steps == 0) return z;
    const Floats cosine = splat(kCosines[std::abs(steps)]);
    const Floats sine = splat(steps > 0 ? kCosines[4 - steps] : -kCosines[4 + steps]);
    return {hn::NegMulAdd(z.imaginary, sine, hn::Mul(z.real, cosine)),
            hn::MulAdd(z.real, sine, hn::Mul(z.imaginary, cosine))};
  }

  // The FFT of kSize real samples that lie evenly over the patch: frequencies 0 to kSize / 2.
  template <Index kSize, class Get>
  static HWY_INLINE void spectrum(Get get, Index first, Complex* out) {
    if constexpr (kSize == 1) {
      out[0] = {get(first), hn::Zero(kFloat)};
    } else {
      Complex even[kSize / 4 + 1];
      Complex odd[kSize / 4 + 1];
      spectrum<kSize / 2>(get, first, even);
      spectrum<kSize / 2>(get, first + kPatch / kSize, odd);
      unrolled<kSize / 4 + 1>([&](auto k) HWY_ATTR {
        const Complex e = even[k];
        const Complex o = turned(odd[k], -k * kPatch / kSize);
        out[kSize / 2 - k] = {hn::Sub(e.real, o.real), hn::Sub(o.imaginary, e.imaginary)};
        out[k] = {hn::Add(e.real, o.real), hn::Add(e.imaginary, o.imaginary)};
      });
    }
  }

  // Its transpose, which sums the waves.
  template <Index kSize>
  static HWY_INLINE void waves(const Complex* in, Index first, Floats* samples) {
    if constexpr (kSize == 1) {
      samples[first] = in[0].real;
    } else {
      Complex even[kSize / 4 + 1];
      Complex odd[kSize / 4 + 1];
      unrolled<kSize / 4 + 1>([&](auto k) HWY_ATTR {
        const Complex a = in[k];
        const Complex b =
            4 * k == kSize ? Complex{hn::Zero(kFloat), hn::Zero(kFloat)} : in[kSize / 2 - k];
        even[k] = {hn::Add(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
        odd[k] = turned({hn::Sub(a.real, b.real), hn::Add(a.imaginary, b.imaginary)},
                        k * kPatch / kSize);
      });
      waves<kSize / 2>(even, first, samples);
      waves<kSize / 2>(odd, first + kPatch / kSize, samples);
    }
  }

  template <class Get, class Put>
  static HWY_INLINE void to_points(Get get, Put put) {
    Complex x[kPatch / 2 + 1];
    spectrum<kPatch>(get, 0, x);
    put(0, x[0].real);
    put(1, x[kPatch / 2].real);
    for (Index k = 1; k < kPatch / 2; ++k) {
      put(3 * k - 1, hn::Add(x[k].real, x[k].imaginary));
      put(3 * k, x[k].real);
      put(3 * k + 1, x[k].imaginary);
    }
  }

  template <class Get, class Put>
  static HWY_INLINE void from_points(Get get, Put put) {
    Complex x[kPatch / 2 + 1];
    x[0] = {get(0), hn::Zero(kFloat)};
    x[kPatch / 2] = {get(1), hn::Zero(kFloat)};
    for (Index k = 1; k < kPatch / 2; ++k) {
      const Floats both = get(3 * k - 1);
      x[k] = {hn::Sub(both, get(3 * k + 1)), hn::Add(both, get(3 * k))};
    }
    Floats samples[kPatch];
    waves<kPatch>(x, 0, samples);
    for (Index i = 0; i < kTile; ++i) put(i, samples[i]);
  }
};

/// Calls `use` with the scheme's type.
template <class Use>
HWY_INLINE auto with_scheme(winograd::Scheme scheme, Use use) {
  using enum winograd::Scheme;
  if (scheme == f2x3) return use(AtRoots<4, 2>{});
  if (scheme == f4x3) return use(AtRoots<6, 4>{});
  if (scheme == f6x3) return use(AtRoots<8, 6>{});
  if (scheme == f4x5) return use(AtRoots<8, 4>{});
  return use(AtFrequencies{});
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
