#pragma once

#include "io/formats/hdf5/coordinates.hpp"
#include "io/formats/hdf5/stores.hpp"

// Dialects are formats that are built on HDF5 and add conventions of their own, such as that of
// Imaris, a microscopy viewer.
// With `OpenOptions::raw`, nothing is refused: the user asks for the dataset as it is stored.

namespace tilewise::hdf5 {

/// Fails, naming the dialect, if we cannot read the file's datasets as the dialect defines them.
void check_file_dialect(const LibraryLock& h5, hid_t root, const std::string& file);
/// Fails, naming the dialect, if a dataset's attributes ask for what we cannot read.
void check_dataset_dialect(const LibraryLock& h5, const Dataset& dataset);

/// The axes that a dialect gives the dataset. Empty if it has none, or leaves them to the shape.
/// Fails if they are unknown and the shape would mislead.
std::string dialect_axes(const LibraryLock& h5, hid_t root, const Dataset& dataset,
                         std::span<const Dimension> dimensions);

/// The whole image of an Imaris file, or the one level, time point and channel that `path` names.
/// Nothing if the file is not Imaris', or the path is not that of its pixels.
std::optional<Source> read_imaris(const LibraryLock& h5, hid_t root, const SharedFile& file,
                                  const std::string& path, const OpenOptions& options);

}  // namespace tilewise::hdf5
