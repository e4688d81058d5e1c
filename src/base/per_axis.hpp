#pragma once

#include <array>
#include <span>
#include <string_view>

namespace tilewise {

/// Turns an option's values (one for all axes, or x, y[, z]) into z, y, x. An axis that the array
/// lacks gets `absent`. Fails, naming `option`, unless the values are positive and finite.
std::array<double, 3> positive_per_axis(std::span<const double> values, int rank,
                                        std::string_view option, double absent);

/// Fails, naming `option`, unless there is no value, one, or one for each channel.
void check_per_channel(std::span<const double> values, int channels, std::string_view option);

}  // namespace tilewise
