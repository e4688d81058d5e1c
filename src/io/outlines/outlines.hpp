#pragma once

#include "array/sink.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Passes labels on to `sink`, and at the end writes their regions to `file` as GeoJSON polygons,
/// after those of earlier time points. Label 0, the background and invalid pixels have none. Of
/// several channels, each is a class.
std::unique_ptr<Sink> with_outlines(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                    const File& file, Index time);

}  // namespace tilewise
