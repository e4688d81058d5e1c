#pragma once

#include "core/file.hpp"
#include "core/sink.hpp"

namespace tilewise {

/// Passes labels on to `sink`, and at the end writes their regions to `file` as GeoJSON polygons,
/// in the pixels of the source. Label 0 and the background have none. Of several channels, each is
/// a class.
std::unique_ptr<Sink> with_outlines(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                    const File& file);

}  // namespace tilewise
