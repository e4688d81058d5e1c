#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/common/fast_conv.hpp"
#include "base/box.hpp"
#include "base/bytes.hpp"

// The microkernels of planar convolution, in which a vector holds one channel of neighbouring
// pixels. A planar row is one line of pixels for each channel, `stride` floats apart.

namespace tilewise::cpu::planar {

/// The register blocking for the current instruction set.
struct RegisterBlocking {
  Index lanes = 0;
  Index block_pixels = 0;
};
RegisterBlocking register_blocking();

inline constexpr int kMaxChannels = 16;
inline constexpr Index kCacheLineFloats = kCacheLine / sizeof(float);

constexpr bool has_fast_deinterleave(Index channels) { return channels % 2 == 1 && channels <= 7; }
void deinterleave(const float* pixels, int channels, Index count, float* planar, Index stride);
void interleave(const float* planar, Index stride, int channels, Index count, float* pixels);

/// One row of the kernel, over a planar row of the input.
struct Term {
  const float* input = nullptr;
  const float* weights = nullptr;  ///< [input][tap][output]
};

/// The arguments of `multiply`, which computes one planar row of the output: `sums` becomes the
/// bias plus each term's convolution along x, from `ins` channels to `outs`.
struct Line {
  std::span<const Term> terms;
  Index ins = 0;
  Index outs = 0;
  Index taps = 0;
  Index dilation = 1;
  Index stride = 0;
  Index pixels = 0;  ///< The rows have room for whole blocks.
  const float* bias = nullptr;
  float* sums = nullptr;                          ///< A planar row.
  std::span<const std::span<const float>> ahead;  ///< Memory to prefetch for the next row.
};
void multiply(const Line& line);

// Winograd's F(4, 3), down the rows.
inline constexpr Index kPatchRows = 6;
inline constexpr Index kTileRows = 4;

/// Planar rows of one size.
struct Patch {
  std::array<float*, kPatchRows> rows;
  Index channels = 0;
  Index stride = 0;
  Index pixels = 0;  ///< The rows have room for whole vectors.
};
void to_points(const Patch& patch, const Patch& points);

/// For each row of a tile, a bit for each block of pixels. A patch is at most 64 blocks wide.
using TileBlocks = std::array<uint64_t, kTileRows>;
/// Leaves the tile in the first rows. Returns the blocks to convolve again directly, as they hold a
/// pixel that is beyond the limit or not finite.
TileBlocks from_points(const Patch& points, const float* bias, const fast_conv::RangeLimit& limit);

}  // namespace tilewise::cpu::planar
