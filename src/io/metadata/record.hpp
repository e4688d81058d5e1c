#pragma once

#include <string>
#include <string_view>

#include "array/array.hpp"

// The output record: a JSON object that holds what a format has no place for. Its key "tilewise"
// gives its version. Readers ignore keys that they do not know.

namespace tilewise {

/// Whether an array's position needs more than its spacing in micrometres, with the origin at 0.
bool says_more_than_spacing(const ArrayInfo& info);

/// `with_world` is for formats that cannot hold where the array lies.
std::string record_of(const ArrayInfo& info, bool with_world);

/// Returns the record with the world, for a format that has only so many bytes. It keeps as many of
/// the ground control points as fit.
std::string record_within(const ArrayInfo& info, size_t bytes);

/// Returns whether the text is a record. What the format itself has said of the spacing, the
/// channels and the time stands.
bool apply_record(std::string_view record, ArrayInfo& info);

/// For a map that the format or a sidecar has placed: takes the spacing that the user gave it.
void apply_recorded_unit(std::string_view record, ArrayInfo& info);

}  // namespace tilewise
