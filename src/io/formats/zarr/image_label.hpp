#pragma once

#include <set>

#include "array/array_info.hpp"
#include "io/text/json.hpp"

// OME's `image-label`, which gives each label value a colour and properties.

namespace tilewise::zarr {

/// No more values than this are listed. Viewers then choose the colours.
inline constexpr size_t kMaxListedLabels = 4096;

/// Takes the classes' colours and names.
void read_image_label(const Json& image_label, ArrayInfo& info);

/// The `colors` and `properties` of these values, and of the classes that have a name or a colour.
Json describe_labels(const ArrayInfo& info, std::set<Index> values);

}  // namespace tilewise::zarr
