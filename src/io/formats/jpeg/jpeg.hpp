#pragma once

#include "array/sink.hpp"
#include "io/open.hpp"

namespace tilewise {

Source open_jpeg(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_jpeg_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options);

/// Fails, naming `file`, unless JPEG can hold these pixels.
void check_jpeg(const ArrayInfo& info, std::string_view file);

}  // namespace tilewise
