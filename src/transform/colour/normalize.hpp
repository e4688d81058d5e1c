#pragma once

#include "transform/lazy_image.hpp"

namespace tilewise {

/// Parses text such as "unit" or "percentile:1,99.8".
Normalization parse_normalization(std::string_view given);
std::string to_text(const Normalization& normalization);

/// Converts the source to float32, with NaN for invalid values, applies `normalization`, and
/// computes (v - `mean`) / `deviation`. Each of those two has no value, one, or one for each
/// channel. Statistics come from the whole of `reference`, which has the source's channels, and are
/// measured once. With `by_plane`, each plane has its own.
ArrayPtr normalize(const ArrayPtr& source, const LazyImage& reference,
                   const Normalization& normalization, const std::vector<double>& mean,
                   const std::vector<double>& deviation, bool by_plane = false);

/// The source as float32, with NaN for its invalid values.
ArrayPtr as_floats(const LazyImage& source);

}  // namespace tilewise
