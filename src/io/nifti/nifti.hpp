#pragma once

#include "core/sink.hpp"
#include "io/source.hpp"

namespace tilewise {

/// NIfTI-1 and 2, gzipped or not, in one file or as the header of a pair.
bool is_nifti(const File& file);
Source open_nifti(const SharedFile& file, const OpenOptions& options);

std::unique_ptr<Sink> make_nifti_sink(Job& job, const ArrayInfo& info, const File& file,
                                      const SaveOptions& options);
std::unique_ptr<Sink> make_gzipped_nifti_sink(Job& job, const ArrayInfo& info, const File& file,
                                              const SaveOptions& options);

}  // namespace tilewise
