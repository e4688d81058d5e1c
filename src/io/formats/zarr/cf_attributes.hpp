#pragma once

#include "array/array_info.hpp"
#include "io/formats/zarr/node.hpp"

namespace tilewise::zarr {

/// Takes the no-data value, scale, offset and unit that the CF conventions give an array, as xarray
/// stores them. `fill` is the array's own fill value.
void read_cf_attributes(const Node& array, double fill, ArrayInfo& info);

}  // namespace tilewise::zarr
