// A row is a plain run of samples here, so the channel count is only the stride along x.

#include "backend/cpu/image/pixel_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/blur.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/image/samples-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

// out[i] is the sum over k of weights[k] first[i + k stride].
void weighted_sums(const float* first, Index stride, std::span<const float> weights, float* out,
                   Index count) {
  constexpr Index kChains = 4;  // Sums in flight, to hide the time that an addition takes.
  Index i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    Floats sums[kChains] = {splat(0), splat(0), splat(0), splat(0)};
    const float* tap = first + i;
    for (const float weight : weights) {
      HWY_UNROLL(4)
      for (Index j = 0; j < kChains; ++j)
        sums[j] = hn::Add(sums[j], hn::Mul(splat(weight), hn::LoadU(kFloat, tap + j * kLanes)));
      tap += stride;
    }
    HWY_UNROLL(4)
    for (Index j = 0; j < kChains; ++j) hn::StoreU(sums[j], kFloat, out + i + j * kLanes);
  }
  for (; i < count; i += kLanes) {
    Floats sum = splat(0);
    for (Index k = 0; k < std::ssize(weights); ++k)
      sum = hn::Add(sum, hn::Mul(splat(weights[k]), load_up_to(first + i + k * stride, count - i)));
    store_up_to(sum, out + i, count - i);
  }
}

template <class T>
void widen(const T* from, float* to, Index count) {
  for (Index i = 0; i < count; i += kLanes) {
    Floats values[1];
    load_pixels(from + i, 1, count - i, values);
    store_up_to(values[0], to + i, count - i);
  }
}

template <class T>
void narrow(const float* from, T* to, Index count) {
  for (Index i = 0; i < count; i += kLanes)
    store_pixels({load_up_to(from + i, count - i)}, to + i, 1, count - i);
}

void blur_box(const Blur& filter, const View& source, const View& out, float* workspace) {
  const Index source_length = source.width() * source.channels;
  const Index length = out.width() * out.channels;
  float* const row = workspace;
  float* const plane = row + source_length;
  for_each_row(source.box, [&](Index z, Index y) {
    with_kernel_type(source.dtype,
                     [&]<class T>(T) { widen(source.row<T>(z, y), row, source_length); });
    weighted_sums(row, out.channels, filter.x_weights, plane + (y - source.box[kY].begin) * length,
                  length);
  });
  for_each_row(out.box, [&](Index z, Index y) {
    weighted_sums(plane + (y - out.box[kY].begin) * length, length, filter.y_weights, row, length);
    with_kernel_type(out.dtype, [&]<class T>(T) { narrow(row, out.row<T>(z, y), length); });
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(blur_box);

void blur(const Blur& filter, const View& source, const View& out, std::byte* workspace) {
  HWY_DYNAMIC_DISPATCH(blur_box)(filter, source, out, reinterpret_cast<float*>(workspace));
}

}  // namespace tilewise::cpu
#endif
