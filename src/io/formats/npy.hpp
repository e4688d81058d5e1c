#pragma once

#include "array/sink.hpp"
#include "io/open.hpp"

namespace tilewise {

Source open_npy(const SharedFile& file, const OpenOptions& options);
std::unique_ptr<Sink> make_npy_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

}  // namespace tilewise
