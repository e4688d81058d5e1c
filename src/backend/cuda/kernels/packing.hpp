#pragma once

#include "backend/cuda/kernels/convolutions.hpp"

// Packs and unpacks the operands of cuDNN and cuBLAS. A GPU reaches its memory bandwidth only if
// each thread moves several channels at once.

namespace tilewise::cuda::kernel {

inline constexpr int kQuadChannels = 4;

template <class T>
struct alignas(kQuadChannels * sizeof(T)) Quad {
  T values[kQuadChannels];
};

/// Up to four channels of an operand, loaded or stored as one vector if they are contiguous and
/// aligned.
class QuadRef {
 public:
  TILEWISE_HOST_DEVICE QuadRef(const Tensor& tensor, const ElementIndex& first, int count)
      : first_(tensor.from(first).address), channel_stride_(tensor.channel_stride), count_(count) {}

  template <class T = float>
  TILEWISE_HOST_DEVICE Quad<float> load() const {
    Quad<T> stored{};
    if (is_whole<T>()) stored = Pointer<Quad<T>>{first_}[0];
    Quad<float> quad{};
    TILEWISE_UNROLLED
    for (int i = 0; i < kQuadChannels; ++i) {
      if (i < count_ && !is_whole<T>())
        stored.values[i] = Pointer<T>{first_ + i * channel_stride_}[0];
      quad.values[i] = static_cast<float>(stored.values[i]);
    }
    return quad;
  }
  TILEWISE_HOST_DEVICE Quad<float> load(DType type) const {
    return type == DType::f32 ? load() : type == DType::f16 ? load<Half>() : load<BFloat16>();
  }

  template <class T = float>
  TILEWISE_HOST_DEVICE void store(const Quad<float>& quad) const {
    Quad<T> stored{};
    TILEWISE_UNROLLED
    for (int i = 0; i < kQuadChannels; ++i) {
      stored.values[i] = static_cast<T>(quad.values[i]);
      if (i < count_ && !is_whole<T>())
        Pointer<T>{first_ + i * channel_stride_}[0] = stored.values[i];
    }
    if (is_whole<T>()) Pointer<Quad<T>>{first_}[0] = stored;
  }
  TILEWISE_HOST_DEVICE void store(DType type, const Quad<float>& quad) const {
    type == DType::f32   ? store(quad)
    : type == DType::f16 ? store<Half>(quad)
                         : store<BFloat16>(quad);
  }

 private:
  template <class T>
  constexpr bool is_whole() const {
    return count_ == kQuadChannels && channel_stride_ == sizeof(T) && first_ % sizeof(Quad<T>) == 0;
  }

  Address first_;
  Index channel_stride_;
  int count_;
};

/// The channels that a thread handles. For a channels-last operand they are one quad, which the
/// thread's `c` selects. For a channels-first one they are a pair of quads, which fill a 32-byte
/// sector. The thread's `n` then selects the sample and the pair, so that accesses along x
/// coalesce.
struct ThreadChannels {
  static constexpr Index kPairChannels = Index{2} * kQuadChannels;

  /// Calls `visit` with the first element of each quad, and its number of channels.
  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each(const ElementIndex& element, Visit visit) const {
    auto sample = static_cast<std::uint32_t>(element.n);
    const Index first =
        are_pairs ? pairs.divide(sample) * kPairChannels : element.c * kQuadChannels;
    const Index end = std::min(first + (are_pairs ? 2 : 1) * Index{kQuadChannels}, channels);
    for (Index c = first; c < end; c += kQuadChannels)
      visit(ElementIndex{sample, element.at, c},
            static_cast<int>(std::min(end - c, Index{kQuadChannels})));
  }

  bool are_pairs;
  Divisor pairs;  ///< The number of pairs in a pixel.
  Index channels;
};

/// Lays an input out for a library, with zeros around it.
struct Pack {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& thread) const {
    thread_channels.for_each(thread, [&](const ElementIndex& element, int count) {
      QuadRef(to.tensor, element.with_channel(first_channel + element.c), count)
          .store(to.type,
                 in.contains(element.at) ? QuadRef(in, element, count).load() : Quad<float>{});
    });
  }
  Tensor in;
  Operand to;
  Index first_channel;
  ThreadChannels thread_channels;
};

/// Applies the epilogue to a library's sums. Those that are not finite are recomputed directly, as
/// Winograd and Fourier transforms spread one NaN over a whole tile, and half precision overflows.
struct Unpack {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& thread) const {
    thread_channels.for_each(thread, [&](const ElementIndex& first, int count) {
      Quad<float> quad{};
      if (sums.tensor.contains(first.at)) quad = QuadRef(sums.tensor, first, count).load(sums.type);
      TILEWISE_UNROLLED
      for (int i = 0; i < kQuadChannels; ++i) {
        if (i >= count) continue;
        const ElementIndex element = first.with_channel(first.c + i);
        float& value = quad.values[i];
        value = epilogue.pre_activation(
            element, std::isfinite(value) ? value : direct_sum.slow_path(element));
      }
      TILEWISE_UNROLLED
      for (float& value : quad.values) value = epilogue.activated(value);
      QuadRef(out, first, count).store(quad);
    });
  }
  Operand sums;
  DirectSum direct_sum;
  Tensor out;
  Epilogue epilogue;
  ThreadChannels thread_channels;
};

}  // namespace tilewise::cuda::kernel
