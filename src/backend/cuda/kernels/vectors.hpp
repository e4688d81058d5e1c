#pragma once

#include "backend/cuda/kernels/tensor.hpp"

// A GPU reaches its memory bandwidth only if each thread moves 16 bytes or more at once. So in a
// kernel that states `kIsVectorized`, a thread's element is the first of eight channels.

namespace tilewise::cuda {

inline constexpr int kLanes = 8;
inline constexpr Index kVectorAlignment = 16;

template <class Body>
inline constexpr int kChannelsPerThread = requires { Body::kIsVectorized; } ? kLanes : 1;

template <class T>
struct alignas(kVectorAlignment) Lanes {
  constexpr T& operator[](int i) { return values[i]; }
  constexpr const T& operator[](int i) const { return values[i]; }
  T values[kLanes];
};
using Vector = Lanes<float>;

template <class Visit>
TILEWISE_HOST_DEVICE void for_each_lane(Visit visit) {
  TILEWISE_UNROLLED
  for (int i = 0; i < kLanes; ++i) visit(i);
}

/// Returns the vector of `value(0)` to `value(7)`.
template <class Value>
TILEWISE_HOST_DEVICE Vector vector_of(Value value) {
  Vector vector;
  for_each_lane([&](int i) { vector[i] = value(i); });
  return vector;
}

/// Lanes from `count` on are 0.
template <class T>
TILEWISE_HOST_DEVICE Vector load_vector(Pointer<T> from, Index count = kLanes) {
  if (count < kLanes || from.address % kVectorAlignment != 0)
    return vector_of([&](int i) { return i < count ? static_cast<float>(from[i]) : 0; });
  const Lanes<T> stored = Pointer<Lanes<T>>{from.address}[0];
  return vector_of([&](int i) { return static_cast<float>(stored[i]); });
}

template <class T>
TILEWISE_HOST_DEVICE void store_vector(Pointer<T> to, Index count, const Vector& vector) {
  Lanes<T> stored;
  for_each_lane([&](int i) { stored[i] = static_cast<T>(vector[i]); });
  if (count >= kLanes && to.address % kVectorAlignment == 0) {
    Pointer<Lanes<T>>{to.address}[0] = stored;
    return;
  }
  for_each_lane([&](int i) {
    if (i < count) to[i] = stored[i];
  });
}

// These take f32, f16 or bf16, and stop at the tensor's last channel.

TILEWISE_HOST_DEVICE inline Vector load_vector(DType dtype, Address address, Index count) {
  if (dtype == DType::f32) return load_vector(Pointer<float>{address}, count);
  return dtype == DType::f16 ? load_vector(Pointer<Half>{address}, count)
                             : load_vector(Pointer<BFloat16>{address}, count);
}

TILEWISE_HOST_DEVICE inline Vector load_vector(const Tensor& from, const ElementIndex& first) {
  return load_vector(from.dtype, from.from<std::byte>(first).address, from.channels - first.c);
}

TILEWISE_HOST_DEVICE inline void store_vector(const Tensor& to, const ElementIndex& first,
                                              const Vector& vector) {
  const Index count = to.channels - first.c;
  if (to.dtype == DType::f32) return store_vector(to.from<float>(first), count, vector);
  if (to.dtype == DType::f16) return store_vector(to.from<Half>(first), count, vector);
  store_vector(to.from<BFloat16>(first), count, vector);
}

}  // namespace tilewise::cuda
