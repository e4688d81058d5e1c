#pragma once

#include "array/sink.hpp"
#include "io/open.hpp"

namespace tilewise {

Source open_png(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_png_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

}  // namespace tilewise
