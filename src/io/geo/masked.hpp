#pragma once

#include "array/array.hpp"

namespace tilewise::geo {

/// Appends to each level an Alpha::mask channel, from the level of `masks` that has its extent.
/// Masks have one uint8 channel, in which 0 is invalid. A coarser level without a mask is dropped.
/// The result is empty if level 0 has none.
Pyramid with_masks(const Pyramid& levels, const Pyramid& masks);

/// Makes such a mask from the no-data value of an array that has one uint8 channel.
ArrayPtr mask_of_no_data(const ArrayPtr& stored);

/// Returns the metadata without the mask channel, if there is one.
ArrayInfo visible_part(ArrayInfo info);

}  // namespace tilewise::geo
