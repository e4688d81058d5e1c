#pragma once

#include <span>

#include "array/view.hpp"

namespace tilewise {

/// Decodes a JPEG 2000 tile into the top left of `out`. It must cover at least `needed` pixels.
/// With `ycbcr`, the colours become RGB. Bad data throws ErrorKind::input.
void decode_jpeg2000(std::span<const std::byte> stream, bool ycbcr, const Extent& needed,
                     const View& out);

/// What OpenJPEG allocates to decode this many samples.
Index jpeg2000_working_bytes(Index samples);

}  // namespace tilewise
