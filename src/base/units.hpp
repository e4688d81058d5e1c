#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tilewise {

/// A unit of length or of time.
struct Unit {
  std::string_view name;    ///< As OME-Zarr writes it.
  std::string_view symbol;  ///< As OME-XML writes it.
  double size;              ///< In micrometres, or in seconds.
};

/// The micrometres in a unit of length, as any of the formats spells it. 0 if it is not one.
double micrometres_in(std::string_view unit);
/// The seconds in a unit of time. 0 if it is not one.
double seconds_in(std::string_view unit);

/// The unit of this size. Null if there is none.
const Unit* length_unit(double micrometres);
const Unit* time_unit(double seconds);

/// Micrometres, from a list such as "0.5" or "1.5mm,1.5mm,3mm". A number without a unit takes the
/// next unit in the list, or else is in micrometres.
std::vector<double> parse_lengths(std::string_view given);

/// Rounds a pixel size from a file to the seven digits that files hold. Returns 0 if it is
/// implausible.
double checked_spacing(double micrometres);

/// Micrometres per pixel, or 0 if the resolution is a placeholder, such as 72 dpi.
double spacing_from_resolution(double pixels_per_metre);

/// The nearest number of this many significant digits.
double rounded_to_digits(double value, int digits);

}  // namespace tilewise
