#pragma once

#include <memory>
#include <span>

#include "base/box.hpp"

struct ZSTD_CCtx_s;

namespace tilewise {

/// Makes zstd frames that end in a checksum, which every reader verifies. libtiff and Blosc leave
/// that out. For one thread at a time.
class ZstdEncoder {
 public:
  explicit ZstdEncoder(int level);

  /// Returns the frame's length. `to` must have room for it.
  Index encode(std::span<const std::byte> from, std::span<std::byte> to);

  static constexpr Index kBloscBlockBytes = Index{128} << 10;
  /// Writes a Blosc 1 buffer of such frames. Each block of `shuffled` must have been byte-shuffled
  /// on its own.
  Index encode_blosc(std::span<const std::byte> shuffled, Index sample_bytes,
                     std::span<std::byte> to);

 private:
  std::shared_ptr<ZSTD_CCtx_s> context_;
};

}  // namespace tilewise
