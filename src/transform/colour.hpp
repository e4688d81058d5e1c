#pragma once

#include "backend/recolour.hpp"
#include "core/array.hpp"

// Changes of each pixel by itself. Intensities are shares of white, and opacity is left alone.

namespace tilewise {

/// Fails unless the image has red, green and blue.
void require_rgb(const ArrayInfo& info);
/// Fails if its pixels are labels.
void require_intensities(const ArrayInfo& info);

/// Multiplies the differences from `centre`.
ArrayPtr stretch(const ArrayPtr& source, double factor, double centre);
ArrayPtr raise_to(const ArrayPtr& source, double exponent);
ArrayPtr turn_hue(const ArrayPtr& source, double turns);
/// Multiplies the differences from grey.
ArrayPtr saturate_by(const ArrayPtr& source, double factor);
ArrayPtr add_noise(const ArrayPtr& source, double deviation, std::uint64_t seed);

/// Without `keep_axis`, there must be one index. Negative ones count from the end.
ArrayPtr select_channels(const ArrayPtr& source, std::vector<int> indices, bool keep_axis);
/// One channel of luma.
ArrayPtr to_grey(const ArrayPtr& source);

/// Labels, as a network's `--argmax` and `--threshold` give them.
ArrayPtr largest_channel(const ArrayPtr& source);
ArrayPtr above(const ArrayPtr& source, double level);

}  // namespace tilewise
