#pragma once

#include "io/codecs.hpp"
#include "io/json.hpp"
#include "io/pyramid_sink.hpp"

// The metadata of the OME-Zarr 0.4 that we write. Its channels come first, each in chunks of its
// own.

namespace tilewise::zarr {

/// What a chunk that is not written holds.
double fill_of(const ArrayInfo& info);

Json describe_array(const ArrayInfo& info, const Extent& extent, const Extent& chunk,
                    std::span<const Codec> codecs);
/// `ranges` are those of each channel in the smallest level, for viewers to show.
Json describe_image(const ArrayInfo& info, Index levels,
                    std::span<const std::pair<double, double>> ranges);

}  // namespace tilewise::zarr
