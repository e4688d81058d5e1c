#pragma once

#include "backend/cuda/kernels/convolutions.hpp"

// To and from the operands of cuDNN and cuBLAS. A GPU reaches the speed of its memory only if each
// thread moves several channels at once.

namespace tilewise::cuda::kernel {

inline constexpr int kQuadChannels = 4;

template <class T>
struct alignas(kQuadChannels * sizeof(T)) Quad {
  T values[kQuadChannels];
};

/// Up to four channels of an operand, which move as one where they can.
class QuadPlace {
 public:
  TILEWISE_ANYWHERE QuadPlace(const Tensor& tensor, const Site& first, int count)
      : first_(tensor.from(first).address), step_(tensor.channel_stride), count_(count) {}

  template <class T = float>
  TILEWISE_ANYWHERE Quad<float> load() const {
    Quad<T> stored{};
    if (is_whole<T>()) stored = Pointer<Quad<T>>{first_}[0];
    Quad<float> quad{};
    TILEWISE_UNROLLED
    for (int i = 0; i < kQuadChannels; ++i) {
      if (i < count_ && !is_whole<T>()) stored.values[i] = Pointer<T>{first_ + i * step_}[0];
      quad.values[i] = static_cast<float>(stored.values[i]);
    }
    return quad;
  }
  TILEWISE_ANYWHERE Quad<float> load(Real real) const {
    return real == Real::fp32 ? load() : real == Real::fp16 ? load<Half>() : load<Brain>();
  }

  template <class T = float>
  TILEWISE_ANYWHERE void store(const Quad<float>& quad) const {
    Quad<T> stored{};
    TILEWISE_UNROLLED
    for (int i = 0; i < kQuadChannels; ++i) {
      stored.values[i] = static_cast<T>(quad.values[i]);
      if (i < count_ && !is_whole<T>()) Pointer<T>{first_ + i * step_}[0] = stored.values[i];
    }
    if (is_whole<T>()) Pointer<Quad<T>>{first_}[0] = stored;
  }
  TILEWISE_ANYWHERE void store(Real real, const Quad<float>& quad) const {
    real == Real::fp32 ? store(quad) : real == Real::fp16 ? store<Half>(quad) : store<Brain>(quad);
  }

 private:
  template <class T>
  constexpr bool is_whole() const {
    return count_ == kQuadChannels && step_ == sizeof(T) && first_ % sizeof(Quad<T>) == 0;
  }

  Address first_;
  Index step_;
  int count_;
};

/// The channels that a site stands for. With the operand's channels last, it is one quad, and its
/// channel numbers the quads. With them first, it is two, which fill a sector of memory, and its
/// sample numbers those pairs, so that threads follow each other along x.
struct Runs {
  static constexpr Index kPairChannels = Index{2} * kQuadChannels;

  /// Calls `visit` with the first site of each quad, and with its count.
  template <class Visit>
  TILEWISE_ANYWHERE void for_each(const Site& site, Visit visit) const {
    auto sample = static_cast<std::uint32_t>(site.n);
    const Index first = are_pairs ? pairs.divide(sample) * kPairChannels : site.c * kQuadChannels;
    const Index end = std::min(first + (are_pairs ? 2 : 1) * Index{kQuadChannels}, channels);
    for (Index c = first; c < end; c += kQuadChannels)
      visit(Site{sample, site.at, c}, static_cast<int>(std::min(end - c, Index{kQuadChannels})));
  }

  bool are_pairs;
  Divisor pairs;  ///< In a pixel.
  Index channels;
};

/// Lays an input out for a library, with zeros around it.
struct Pack {
  TILEWISE_ANYWHERE void operator()(const Site& run) const {
    runs.for_each(run, [&](const Site& site, int count) {
      QuadPlace(to.tensor, site.with_channel(first_channel + site.c), count)
          .store(to.real, in.holds(site.at) ? QuadPlace(in, site, count).load() : Quad<float>{});
    });
  }
  Tensor in;
  Operand to;
  Index first_channel;
  Runs runs;
};

/// Ends a library's sums. Those that are not finite are taken again directly, as Winograd and
/// Fourier transforms spread one NaN over a whole tile, and half precision overflows.
struct Unpack {
  TILEWISE_ANYWHERE void operator()(const Site& run) const {
    runs.for_each(run, [&](const Site& first, int count) {
      Quad<float> quad{};
      if (sums.tensor.holds(first.at)) quad = QuadPlace(sums.tensor, first, count).load(sums.real);
      TILEWISE_UNROLLED
      for (int i = 0; i < kQuadChannels; ++i) {
        if (i >= count) continue;
        const Site site = first.with_channel(first.c + i);
        float& value = quad.values[i];
        value = ending.rectified(site, std::isfinite(value) ? value : products.seldom(site));
      }
      TILEWISE_UNROLLED
      for (float& value : quad.values) value = ending.activated(value);
      QuadPlace(out, first, count).store(quad);
    });
  }
  Operand sums;
  Products products;
  Tensor out;
  Ending ending;
  Runs runs;
};

}  // namespace tilewise::cuda::kernel
