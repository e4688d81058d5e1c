#pragma once

#include <bit>
#include <cstdint>

#include "array/view.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

// A kernel is a struct of its arguments, with an operator() that computes one element. It uses no
// shared memory and waits for no other thread, so the tests run the same code on the host.

/// For a path that is long and seldom taken, which would crowd a kernel's registers and its cache.
#define TILEWISE_NOINLINE __attribute__((noinline)) TILEWISE_HOST_DEVICE
#ifdef __CUDACC__
#define TILEWISE_UNROLLED _Pragma("unroll")
#else
#define TILEWISE_UNROLLED
#endif

namespace tilewise::cuda {

using Address = std::uint64_t;

#ifdef __CUDACC__
using Half = __half;
using BFloat16 = __nv_bfloat16;
#else
using Half = _Float16;
using BFloat16 = __bf16;
#endif

#ifdef TILEWISE_SIMULATED
// The tests' mock GPU defines these, and aborts on invalid accesses that a real one might allow.
void* host_pointer(Address address, Index bytes);
void expect(bool holds, const char* what);
#else
TILEWISE_HOST_DEVICE inline void* host_pointer(Address address, Index /*bytes*/) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}
constexpr void expect(bool /*contains*/, const char* /*what*/) {}
#endif

inline Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }

inline std::byte* as_pointer(Address address) { return std::bit_cast<std::byte*>(address); }

template <class T>
struct Pointer {
  TILEWISE_HOST_DEVICE T& operator[](Index i) const {
    return *static_cast<T*>(host_pointer((*this + i).address, sizeof(T)));
  }
  constexpr Pointer operator+(Index i) const { return {address + i * Index{sizeof(T)}}; }

  Address address = 0;
};

/// The position of one value in a batch of tensors.
struct ElementIndex {
  constexpr ElementIndex with_channel(Index channel) const { return {n, at, channel}; }
  constexpr ElementIndex with_pixel(const Point& point) const { return {n, point, c}; }

  Index n = 0;
  Point at{};
  Index c = 0;
};

/// A View of a GPU's memory, whose channels may be strided.
struct Tensor {
  static Tensor of(const View& view) {
    return {address_of(view.data), view.box,      view.stride, view.batch_stride,
            size_of(view.dtype),   view.channels, view.dtype};
  }

  /// Whether so many samples have no gaps, with their channels last.
  bool is_dense(int batch) const {
    const View dense = View::dense(nullptr, dtype, channels, box);
    const auto is_alike = [&](int a) { return box[a].size() == 1 || stride[a] == dense.stride[a]; };
    return std::ranges::all_of(kAxes, is_alike) &&
           (batch == 1 || batch_stride == dense.batch_stride);
  }

  constexpr bool contains(const Point& at) const {
    return box[kZ].contains(at[kZ]) && box[kY].contains(at[kY]) && box[kX].contains(at[kX]);
  }

  /// Points to an element and the following channels, which must be adjacent.
  template <class T = float>
  TILEWISE_HOST_DEVICE Pointer<T> from(const ElementIndex& element) const {
    expect(contains(element.at) && element.c >= 0 && element.c < channels,
           "an element lies outside its tensor");
    return {address(element)};
  }
  /// Returns an element's address, without checking its bounds.
  constexpr Address address(const ElementIndex& element) const {
    Address found = data + element.n * batch_stride + element.c * channel_stride;
    for (int a = kZ; a <= kX; ++a) found += (element.at[a] - box[a].begin) * stride[a];
    return found;
  }
  TILEWISE_HOST_DEVICE float& operator[](const ElementIndex& element) const {
    expect(dtype == DType::f32, "a tensor is taken for float32");
    return from(element)[0];
  }
  /// A sample's first pixel, which for a whole-image statistic is the only one.
  TILEWISE_HOST_DEVICE Pointer<float> first_of(Index n) const { return from({n, box.origin(), 0}); }

  /// Calls `visit` with a reference to the value, in its own type, which passes `is_kernel_type`.
  template <class Visit>
  TILEWISE_HOST_DEVICE auto with_value(const ElementIndex& element, Visit visit) const {
    expect(is_kernel_type(dtype), "f16 and bf16 need load_vector or store_vector");
    switch (dtype) {
      case DType::u8: return visit(from<std::uint8_t>(element)[0]);
      case DType::u16: return visit(from<std::uint16_t>(element)[0]);
      case DType::i16: return visit(from<std::int16_t>(element)[0]);
      case DType::i32: return visit(from<std::int32_t>(element)[0]);
      default: return visit(from<float>(element)[0]);
    }
  }
  template <class Real = float>
  TILEWISE_HOST_DEVICE Real load(const ElementIndex& element) const {
    return with_value(element, [](auto value) { return static_cast<Real>(value); });
  }
  /// Stores a value as f32, f16 or bf16.
  TILEWISE_HOST_DEVICE void store_float(const ElementIndex& element, float value) const {
    if (dtype == DType::f32) from<float>(element)[0] = value;
    if (dtype == DType::f16) from<Half>(element)[0] = static_cast<Half>(value);
    if (dtype == DType::bf16) from<BFloat16>(element)[0] = static_cast<BFloat16>(value);
  }
  /// Stores the nearest value. A float is rounded in float32, as the CPU's vectors round it.
  template <class Real>
  TILEWISE_HOST_DEVICE void store(const ElementIndex& element, Real value) const {
    if (dtype != DType::f32) value = std::floor(value + Real{0.5});
    with_value(element, [&]<class T>(T& to) { to = saturate<T>(value); });
  }

  Address data = 0;
  Box box;
  Extent stride{};
  Index batch_stride = 0;
  Index channel_stride = 0;
  int channels = 0;
  DType dtype = DType::f32;
};

/// Divides numbers below 2^31 by a multiplication (Granlund and Montgomery, 1994).
class Divisor {
 public:
  explicit constexpr Divisor(Index divisor) : divisor_(static_cast<std::uint32_t>(divisor)) {
    while ((Index{1} << shift_) < divisor) ++shift_;
    factor_ = static_cast<std::uint32_t>((((Index{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  /// Leaves the quotient, and returns the remainder.
  constexpr std::uint32_t divide(std::uint32_t& number) const {
    const auto high = static_cast<std::uint32_t>(std::uint64_t{number} * factor_ >> 32);
    const std::uint32_t quotient = (high + number) >> shift_;
    const std::uint32_t remainder = number - quotient * divisor_;
    number = quotient;
    return remainder;
  }

 private:
  std::uint32_t divisor_;
  std::uint32_t factor_ = 0;
  std::uint32_t shift_ = 0;
};

/// The elements of one launch, in the order of a dense tensor's memory.
class IndexRange {
 public:
  static constexpr Index kMaxCount = (Index{1} << 31) - 1;

  /// There must be at least one element, and at most `kMaxCount`.
  constexpr IndexRange(Interval samples, const Box& box, Index channels)
      : first_{samples.begin, box.origin(), 0},
        count_(samples.size() * box.volume() * channels),
        channels_(channels),
        dims_{Divisor(box[kZ].size()), Divisor(box[kY].size()), Divisor(box[kX].size())} {}

  constexpr Index count() const { return count_; }
  constexpr ElementIndex operator[](Index number) const {
    auto left = static_cast<std::uint32_t>(number);
    ElementIndex element = first_.with_channel(channels_.divide(left));
    for (int a = kX; a >= kZ; --a) element.at[a] += dims_[a].divide(left);
    element.n += left;
    return element;
  }

 private:
  ElementIndex first_;
  Index count_;
  Divisor channels_;
  Divisor dims_[3];
};

}  // namespace tilewise::cuda
