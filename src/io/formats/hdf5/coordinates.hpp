#pragma once

#include "io/formats/hdf5/stores.hpp"

// The coordinate variables of netCDF and the CF conventions, which are HDF5's dimension scales, and
// the axes of NeXus, the HDF5 format of X-ray and neutron facilities.

namespace tilewise::hdf5 {

/// What is known of one dimension of a dataset.
struct Dimension {
  std::string name;            ///< The axis's name in the file.
  std::vector<double> values;  ///< One for each index, or none.
  std::string unit;
  /// Whether it is a geographic or projected x or y coordinate.
  bool is_on_map = false;
};

/// Returns one entry for each dimension.
std::vector<Dimension> read_dimensions(const LibraryLock& h5, hid_t root, const Dataset& dataset);

/// Returns axis letters, such as "tyx". They are empty unless the names suit the shape.
std::string axes_of(std::span<const Dimension> dimensions, std::span<const Index> shape);

/// Sets the array's position and time axis. `letters` has an axis letter for each dimension. Unless
/// `raw`, it fails on a position that no affine map and coordinate system can express.
void apply_coordinates(const LibraryLock& h5, hid_t root, const Dataset& dataset,
                       std::span<const Dimension> dimensions, std::string_view letters, bool raw,
                       ArrayInfo& info);

}  // namespace tilewise::hdf5
