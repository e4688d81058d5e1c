#pragma once

#include "core/file.hpp"
#include "core/sink.hpp"

namespace tilewise {

using SinkFactory = std::unique_ptr<Sink> (*)(Job&, const ArrayInfo&, const File&,
                                              const SaveOptions&);

/// The writer for a file name's extension. Fails if there is none, or if it cannot take an array
/// of this rank or these options.
SinkFactory sink_for(const std::filesystem::path& path, int rank, const SaveOptions& options);

/// The path's extension, in lower case.
std::string extension_of(const std::filesystem::path& path);

}  // namespace tilewise
