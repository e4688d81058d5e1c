#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/strided_copy.cpp"
#include "backend/host_kernels.hpp"

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Copies between a plane and every kStride-th sample of `mixed`. Vectors stop short of the last
// pixel, whose later channels may lie outside the memory. Returns the samples copied.
template <class T, int kStride, bool kGather>
Index copy_vectors(T* plane, T* mixed, Index count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<Index>(hn::Lanes(d));
  Index i = 0;
  for (; i + lanes < count; i += lanes) {
    T* at = mixed + i * kStride;
    hn::Vec<decltype(d)> v[4];
    if constexpr (kStride == 2) hn::LoadInterleaved2(d, at, v[0], v[1]);
    if constexpr (kStride == 3) hn::LoadInterleaved3(d, at, v[0], v[1], v[2]);
    if constexpr (kStride == 4) hn::LoadInterleaved4(d, at, v[0], v[1], v[2], v[3]);
    if constexpr (kGather) {
      hn::StoreU(v[0], d, plane + i);
    } else {
      v[0] = hn::LoadU(d, plane + i);
      if constexpr (kStride == 2) hn::StoreInterleaved2(v[0], v[1], d, at);
      if constexpr (kStride == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, at);
      if constexpr (kStride == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, at);
    }
  }
  return i;
}

template <class T, bool kGather>
void copy_rows(const View& plane, const View& mixed) {
  const Index stride = mixed.stride[kX] / Index{sizeof(T)};
  const Index count = plane.width();
  for_each_row(plane.box, [&](Index z, Index y) HWY_ATTR {
    T* dense = plane.row<T>(z, y);
    T* sparse = mixed.row<T>(z, y);
    Index i = stride == 2   ? copy_vectors<T, 2, kGather>(dense, sparse, count)
              : stride == 3 ? copy_vectors<T, 3, kGather>(dense, sparse, count)
              : stride == 4 ? copy_vectors<T, 4, kGather>(dense, sparse, count)
                            : 0;
    for (; i < count; ++i) {
      if constexpr (kGather) dense[i] = sparse[i * stride];
      if constexpr (!kGather) sparse[i * stride] = dense[i];
    }
  });
}

template <class T>
void copy_samples(const View& from, const View& to) {
  if (to.has_dense_rows()) return copy_rows<T, true>(to, from);
  copy_rows<T, false>(from, to);
}

void copy_channel(const View& from, const View& to) {
  if (size_of(to.dtype) == 1) return copy_samples<uint8_t>(from, to);
  if (size_of(to.dtype) == 2) return copy_samples<uint16_t>(from, to);
  if (size_of(to.dtype) == 4) return copy_samples<uint32_t>(from, to);
  copy_pixels(from, to);
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(copy_channel);

void strided_copy(const View& from, const View& to) {
  const Box both = intersect(from.box, to.box);
  if (to.channels > 1 || from.has_dense_rows() == to.has_dense_rows()) return copy_pixels(from, to);
  HWY_DYNAMIC_DISPATCH(copy_channel)(from.crop(both), to.crop(both));
}

}  // namespace tilewise::cpu
#endif
