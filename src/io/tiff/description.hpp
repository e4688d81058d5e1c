#pragma once

#include <string>
#include <string_view>

#include "core/array.hpp"

// What a TIFF's ImageDescription tag says beyond the standard tags.

namespace tilewise::tiff {

bool is_aperio(std::string_view description);

/// Whether the description gives the pages a meaning other than the planes of one volume.
bool describes_hyperstack(std::string_view description);

/// The planes that ImageJ says the file has, or 0. In large stacks only the first has a page.
Index imagej_planes(std::string_view description);

/// Takes the spacing, background and label flag from Aperio's description or from ours.
void apply_description(std::string_view description, ArrayInfo& info);

/// Our description: {"tilewise": 1, "background": [...], "labels": false}. The number is the
/// version. Readers ignore keys that they do not know.
std::string describe(const ArrayInfo& info);

}  // namespace tilewise::tiff
