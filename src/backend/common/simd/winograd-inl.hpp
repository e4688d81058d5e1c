// Winograd's transforms of fast_conv.hpp, along one axis. `to_points` and `from_points` read with
// `get(i)` and write with `put(i, vector)`.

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
struct WinogradTransform {
  static constexpr Index kPatch = kPointCount;
  static constexpr Index kPoints = kPointCount;
  static constexpr Index kTile = kTileSide;
  static constexpr Index kPairs = kPoints / 2 - 1;

  // The coefficients of the product of (x - root^2), over the roots but for one.
  static constexpr std::array<double, kPairs + 1> product_without(Index left_out) {
    std::array<double, kPairs + 1> c = {1};
    for (Index j = 0; j < kPairs; ++j) {
      const double square = fast_conv::kRoots<kPoints>[j] * fast_conv::kRoots<kPoints>[j];
      for (Index i = kPairs; i >= 0 && j != left_out; --i)
        c[i] = (i > 0 ? c[i - 1] : 0) - square * c[i];
    }
    return c;
  }

  // Weights every other sample by those coefficients.
  template <Index kLeftOut>
  static HWY_INLINE Floats weigh(const Floats* samples) {
    constexpr Index kDegree = kLeftOut < 0 ? kPairs : kPairs - 1;
    Floats sum = samples[2 * kDegree];
    unrolled<kDegree>([&](auto i) HWY_ATTR {
      constexpr double kFactor = product_without(kLeftOut)[decltype(i)::value];
      sum = add_scaled(kFactor, samples[2 * i], sum);
    });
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
      constexpr double kRoot = power(decltype(j)::value, 1);
      put(1 + 2 * j, add_scaled(kRoot, odd, even));
      put(2 + 2 * j, add_scaled(-kRoot, odd, even));
    });
    put(kPoints - 1, weigh<-1>(d + 1));
  }

  static constexpr double power(Index root, Index exponent) {
    return exponent == 0 ? 1 : fast_conv::kRoots<kPoints>[root] * power(root, exponent - 1);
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
