#pragma once

#include "array/array.hpp"
#include "io/formats/hdf5/api.hpp"

// What a dataset's attributes say of its values, axes and spacing. For the last two: the dimension
// labels of HDF5 itself, and two conventions of bioimage tools: ilastik's `axistags`, and Fiji's
// and PlantSeg's `element_size_um`.

namespace tilewise::hdf5 {

bool has_attribute(const LibraryLock& h5, hid_t object, const char* name);
// An attribute that is missing, or of another type, is empty.
std::vector<std::string> read_strings(const LibraryLock& h5, hid_t object, const char* name);
/// Also accepts an array of single characters.
std::string read_text(const LibraryLock& h5, hid_t object, const char* name);
std::optional<double> read_number(const LibraryLock& h5, hid_t object, const char* name);

/// Returns, for each dimension, the path of its first dimension scale, or an empty one. The list is
/// empty if the dataset has none.
std::vector<std::string> read_dimension_scales(const LibraryLock& h5, hid_t dataset);

// These read the value attributes of netCDF's CF conventions and HDF-EOS, such as `scale_factor`.
Band read_packing(const LibraryLock& h5, hid_t dataset);
bool is_marked_unsigned(const LibraryLock& h5, hid_t dataset);
/// Sets the bands' scale, offset and unit, and the no-data value.
void read_value_attributes(const LibraryLock& h5, hid_t dataset, ArrayInfo& info);

/// Returns axis letters, such as "zyx". They are empty unless the stated axes suit the shape.
std::string read_axes(const LibraryLock& h5, hid_t dataset, std::span<const Index> shape);
void read_attributes(const LibraryLock& h5, hid_t dataset, ArrayInfo& info);
void write_attributes(const LibraryLock& h5, hid_t dataset, const ArrayInfo& info);

}  // namespace tilewise::hdf5
