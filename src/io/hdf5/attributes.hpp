#pragma once

#include "core/array.hpp"
#include "io/hdf5/api.hpp"

// What a dataset's attributes say of its axes and spacing: the dimension labels of HDF5 itself,
// ilastik's `axistags`, and `element_size_um` as Fiji and PlantSeg have it.

namespace tilewise::hdf5 {

/// Empty unless they suit the shape.
std::string read_axes(const Turn& h5, hid_t dataset, std::span<const Index> shape);
void read_attributes(const Turn& h5, hid_t dataset, ArrayInfo& info);
void write_attributes(const Turn& h5, hid_t dataset, const ArrayInfo& info);

}  // namespace tilewise::hdf5
