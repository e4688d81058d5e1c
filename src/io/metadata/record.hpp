#pragma once

#include <string>
#include <string_view>

#include "array/array.hpp"

// The output record: a JSON object that holds what a format has no place for. Its key "tilewise"
// gives its version. Readers ignore keys that they do not know.

namespace tilewise {

/// Whether an array's position is more than a spacing in micrometres with the origin at 0.
bool says_more_than_spacing(const ArrayInfo& info);

/// Returns the record. `with_world` adds the position, for formats that cannot hold it.
std::string record_of(const ArrayInfo& info, bool with_world);

/// Returns the record with the position, for a format that limits it to `bytes`. It keeps as many
/// of the ground control points as fit.
std::string record_within(const ArrayInfo& info, size_t bytes);

/// Applies a record to `info`, and returns whether the text is one. The format's own spacing,
/// channel and time metadata take precedence.
bool apply_record(std::string_view record, ArrayInfo& info);

/// For a raster that its format or a sidecar georeferences: restores the length of its unit, which
/// the user set by giving a spacing.
void apply_recorded_unit(std::string_view record, ArrayInfo& info);

}  // namespace tilewise
