#pragma once

#include "io/create.hpp"
#include "io/open.hpp"

// The HDF5 library reads and writes the metadata. Chunks are ours to code, in parallel.

namespace tilewise {

bool is_hdf5(const File& file);
/// With no name for the dataset, the file must hold only one image.
Source open_hdf5(const SharedFile& file, const std::string& dataset, const OpenOptions& options);

/// Writes to a copy of the file, if that exists, so that its other datasets survive.
std::unique_ptr<Output> open_hdf5_output(const Output::Request& request);

}  // namespace tilewise
