#pragma once

#include "core/sink.hpp"
#include "io/source.hpp"

namespace tilewise {

/// TIFF, BigTIFF and Aperio SVS.
Source open_tiff(const SharedFile& file, const OpenOptions& options);

/// A tiled pyramid, with each level in a top-level directory.
std::unique_ptr<Sink> make_tiff_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options);

}  // namespace tilewise
