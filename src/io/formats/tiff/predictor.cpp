#include "io/formats/tiff/predictor.hpp"

#include <tiff.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>

namespace tilewise::tiff {
namespace {

template <class Use>
void with_unsigned(Index bytes, Use use) {
  bytes == 1   ? use(uint8_t{})
  : bytes == 2 ? use(uint16_t{})
  : bytes == 4 ? use(uint32_t{})
               : use(uint64_t{});
}

// Subtracts from each sample that of the previous pixel. Runs of a fixed length let the compiler
// vectorise.
template <class T>
void difference(const T* row, T* __restrict to, Index count, Index channels) {
  constexpr Index kRun = 32;
  std::copy_n(row, channels, to);
  Index i = channels;
  for (; i + kRun <= count; i += kRun) {
    for (Index k = 0; k < kRun; ++k) to[i + k] = static_cast<T>(row[i + k] - row[i + k - channels]);
  }
  for (; i < count; ++i) to[i] = static_cast<T>(row[i] - row[i - channels]);
}

// The sums of a few channels stay in registers.
template <int kChannels, class T>
void accumulate_pixels(T* row, Index count) {
  std::array<T, kChannels> sums{};
  for (Index i = 0; i < count; i += kChannels) {
#pragma GCC unroll 4
    for (int c = 0; c < kChannels; ++c) row[i + c] = sums[c] += row[i + c];
  }
}

template <class T>
void accumulate(T* row, Index count, Index channels) {
  switch (channels) {
    case 1: return accumulate_pixels<1>(row, count);
    case 2: return accumulate_pixels<2>(row, count);
    case 3: return accumulate_pixels<3>(row, count);
    case 4: return accumulate_pixels<4>(row, count);
    default:
      for (Index i = channels; i < count; ++i) row[i] += row[i - channels];
  }
}

template <class T>
void join_planes(const uint8_t* planes, T* __restrict row, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    T value = 0;
#pragma GCC unroll 8
    for (size_t plane = 0; plane < sizeof(T); ++plane)
      value = static_cast<T>(value << CHAR_BIT | planes[plane * count + i]);
    row[i] = value;
  }
}

}  // namespace

// For floats, a row is first the highest byte of each sample, then the next, and so on.
void Predictor::apply(const std::byte* row, std::byte* to) const {
  const Index count = row_bytes / sample_bytes;
  if (kind == PREDICTOR_NONE) {
    std::copy_n(row, row_bytes, to);
  } else if (kind == PREDICTOR_HORIZONTAL) {
    with_unsigned(sample_bytes, [&]<class T>(T) {
      difference(reinterpret_cast<const T*>(row), reinterpret_cast<T*>(to), count, channels);
    });
  } else {
    const Index pixel = channels * sample_bytes;
    const Index stride = sample_bytes;
    for (Index plane = 0; plane < stride; ++plane) {
      const auto* from = reinterpret_cast<const uint8_t*>(row) + stride - 1 - plane;
      auto* out = reinterpret_cast<uint8_t*>(to) + plane * count;
      for (Index i = 0; i < channels; ++i)
        out[i] = from[i * stride] - (plane > 0 ? from[(count + i) * stride - pixel + 1] : 0);
      for (Index i = channels; i < count; ++i) out[i] = from[i * stride] - from[i * stride - pixel];
    }
  }
}

void Predictor::undo(std::byte* row, std::byte* scratch) const {
  const Index stride = sample_bytes;
  const Index count = row_bytes / stride;
  if (kind == PREDICTOR_FLOATINGPOINT) {
    accumulate(reinterpret_cast<uint8_t*>(row), row_bytes, channels);
    std::copy_n(row, row_bytes, scratch);
    with_unsigned(stride, [&]<class T>(T) {
      join_planes(reinterpret_cast<const uint8_t*>(scratch), reinterpret_cast<T*>(row), count);
    });
    return;
  }
  with_unsigned(stride, [&]<class T>(T) {
    if (swapped && sizeof(T) > 1) {
      for (Index i = 0; i < count; ++i)
        std::reverse(row + i * sizeof(T), row + (i + 1) * sizeof(T));
    }
    if (kind == PREDICTOR_HORIZONTAL) accumulate(reinterpret_cast<T*>(row), count, channels);
  });
}

}  // namespace tilewise::tiff
