#pragma once

#include <string_view>

namespace tilewise {

/// The micrometres in a unit of length, as any of the formats spells it. 0 if it is not one.
double micrometres_in(std::string_view unit);

/// A spacing from a file, to the seven digits that files hold. 0 unless it is a plausible length.
double checked_spacing(double micrometres);

/// Micrometres per pixel, or 0 if the resolution is one that programs write for want of a real one.
double spacing_from_resolution(double pixels_per_metre);

}  // namespace tilewise
