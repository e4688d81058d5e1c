// The SIMD code of each transform in fast_conv.hpp, as in common/simd/winograd-inl.hpp. Highway
// compiles this once for each instruction set.

#if defined(TILEWISE_FAST_CONV_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_FAST_CONV_INL
#undef TILEWISE_FAST_CONV_INL
#else
#define TILEWISE_FAST_CONV_INL
#endif

#include "backend/common/fast_conv.hpp"
#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

#include "backend/common/simd/winograd-inl.hpp"

/// The larger of two magnitudes, of which `peak` is one already. A NaN may be lost.
HWY_INLINE Floats raise_peak(Floats peak, Floats value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  constexpr int kLargerMagnitude = 0b1011;  // One instruction, for which Highway has no name.
  return Floats{_mm512_range_ps(peak.raw, value.raw, kLargerMagnitude)};
#else
  return hn::Max(peak, hn::Abs(value));
#endif
}

struct FourierTransform {
  static constexpr Index kPatch = fast_conv::kFourierPatch;
  static constexpr Index kPoints = fast_conv::kFourierPoints;
  static constexpr Index kTile = kPatch - fast_conv::kFourierKernels.begin + 1;  // At most.

  struct Complex {
    Floats real;
    Floats imaginary;
  };

  // Rotates by `angle` sixteenths of a circle, from -4 to 4.
  static HWY_INLINE Complex twiddled(const Complex& z, Index angle) {
    constexpr float kCosines[] = {1, 0.92387953251F, 0.70710678119F, 0.38268343237F, 0};
    if (angle == 0) return z;
    const Floats cosine = splat(kCosines[std::abs(angle)]);
    const Floats sine = splat(angle > 0 ? kCosines[4 - angle] : -kCosines[4 + angle]);
    return {hn::NegMulAdd(z.imaginary, sine, hn::Mul(z.real, cosine)),
            hn::MulAdd(z.real, sine, hn::Mul(z.imaginary, cosine))};
  }

  // The FFT of kSize real samples that lie evenly over the patch: frequencies 0 to kSize / 2.
  template <Index kSize, class Get>
  static HWY_INLINE void forward_fft(Get get, Index first, Complex* out) {
    if constexpr (kSize == 1) {
      out[0] = {get(first), hn::Zero(kFloat)};
    } else {
      Complex even[kSize / 4 + 1];
      Complex odd[kSize / 4 + 1];
      forward_fft<kSize / 2>(get, first, even);
      forward_fft<kSize / 2>(get, first + kPatch / kSize, odd);
      unrolled<kSize / 4 + 1>([&](auto k) HWY_ATTR {
        const Complex e = even[k];
        const Complex o = twiddled(odd[k], -k * kPatch / kSize);
        out[kSize / 2 - k] = {hn::Sub(e.real, o.real), hn::Sub(o.imaginary, e.imaginary)};
        out[k] = {hn::Add(e.real, o.real), hn::Add(e.imaginary, o.imaginary)};
      });
    }
  }

  // The transpose of `forward_fft`.
  template <Index kSize>
  static HWY_INLINE void inverse_fft(const Complex* in, Index first, Floats* samples) {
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
        odd[k] = twiddled({hn::Sub(a.real, b.real), hn::Add(a.imaginary, b.imaginary)},
                          k * kPatch / kSize);
      });
      inverse_fft<kSize / 2>(even, first, samples);
      inverse_fft<kSize / 2>(odd, first + kPatch / kSize, samples);
    }
  }

  template <class Get, class Put>
  static HWY_INLINE void to_points(Get get, Put put) {
    Complex x[kPatch / 2 + 1];
    forward_fft<kPatch>(get, 0, x);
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
    inverse_fft<kPatch>(x, 0, samples);
    for (Index i = 0; i < kTile; ++i) put(i, samples[i]);
  }
};

/// Calls `use` with the type that implements a transform.
template <class Use>
HWY_INLINE auto with_transform(fast_conv::Transform transform, Use use) {
  using enum fast_conv::Transform;
  if (transform == f2x3) return use(WinogradTransform<4, 2>{});
  if (transform == f4x3) return use(WinogradTransform<6, 4>{});
  if (transform == f6x3) return use(WinogradTransform<8, 6>{});
  if (transform == f4x5) return use(WinogradTransform<8, 4>{});
  return use(FourierTransform{});
}

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
