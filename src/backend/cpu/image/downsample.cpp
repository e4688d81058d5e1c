#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/downsample.cpp"
#include "backend/host_kernels.hpp"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Halves as much of a pair of 8-bit rows as fills whole vectors. Returns the pixels written.
Index halve_vectors(const uint8_t* top, const uint8_t* bottom, uint8_t* out, Index width,
                    int channels) {
  const hn::ScalableTag<uint8_t> whole;
  const hn::Half<decltype(whole)> half;
  const hn::RepartitionToWide<decltype(whole)> wide;
  using V = hn::Vec<decltype(whole)>;
  const auto mean = [&](V a, V b) HWY_ATTR {
    const auto sum = hn::Add(hn::Add(hn::SumsOf2(a), hn::SumsOf2(b)), hn::Set(wide, 2));
    return hn::TruncateTo(half, hn::ShiftRight<2>(sum));
  };
  const auto lanes = static_cast<Index>(hn::Lanes(half));
  Index x = 0;
  for (; channels == 1 && x + lanes <= width; x += lanes) {
    hn::StoreU(mean(hn::LoadU(whole, top + 2 * x), hn::LoadU(whole, bottom + 2 * x)), half,
               out + x);
  }
  for (; channels == 3 && x + lanes <= width; x += lanes) {
    V a[3];
    V b[3];
    hn::LoadInterleaved3(whole, top + 6 * x, a[0], a[1], a[2]);
    hn::LoadInterleaved3(whole, bottom + 6 * x, b[0], b[1], b[2]);
    hn::StoreInterleaved3(mean(a[0], b[0]), mean(a[1], b[1]), mean(a[2], b[2]), half, out + 3 * x);
  }
  return x;
}

template <class T>
T mean_of(T a, T b, T c, T d) {
  if constexpr (!std::is_integral_v<T> || sizeof(T) == sizeof(Index)) {
    const auto wide = [](T value) { return static_cast<double>(value); };
    return saturate<T>((wide(a) + wide(b) + wide(c) + wide(d)) / 4);
  } else {
    return static_cast<T>((Index{a} + b + c + d + 2) >> 2);
  }
}

template <class T>
void halve_row(const T* top, const T* bottom, T* out, Index width, int channels, bool labels) {
  Index x = 0;
  if constexpr (std::is_same_v<T, uint8_t>) {
    if (!labels) x = halve_vectors(top, bottom, out, width, channels);
  }
  for (; x < width; ++x) {
    for (int c = 0; c < channels; ++c) {
      const Index left = 2 * x * channels + c;
      const Index right = left + channels;
      out[x * channels + c] =
          labels ? top[left] : mean_of(top[left], top[right], bottom[left], bottom[right]);
    }
  }
}

void halve_planes(const View& from, const View& to, bool labels) {
  const View source = from.moved_to({});
  const View target = to.moved_to({});
  with_type(to.dtype, [&]<class T>(T) {
    for_each_row(target.box, [&](Index z, Index y) {
      halve_row(source.row<T>(z, 2 * y), source.row<T>(z, 2 * y + 1), target.row<T>(z, y),
                target.width(), target.channels, labels);
    });
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(halve_planes);

void downsample2x(const View& from, const View& to, bool labels) {
  HWY_DYNAMIC_DISPATCH(halve_planes)(from, to, labels);
}

}  // namespace tilewise::cpu
#endif
