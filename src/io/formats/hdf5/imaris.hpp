#pragma once

#include "io/formats/hdf5/stores.hpp"

namespace tilewise::hdf5 {

/// The whole image of an Imaris file, or the one level, time point and channel that `path` names.
/// Nothing if the file is not Imaris', or the path is not that of its pixels.
std::optional<Source> read_imaris(const LibraryLock& h5, hid_t root, const SharedFile& file,
                                  const std::string& path, const OpenOptions& options);

}  // namespace tilewise::hdf5
