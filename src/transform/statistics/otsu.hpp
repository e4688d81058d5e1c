#pragma once

#include "transform/lazy_image.hpp"
#include "transform/lazy_statistic.hpp"

namespace tilewise {

/// Otsu's threshold for the valid values of a one-channel image that are above `least`, as a list
/// of one number. As in scikit-image, the histogram has a bin for each value of an integer type of
/// up to 16 bits, and otherwise 256 over the values' range.
LazyStatistic<std::vector<double>> otsu_threshold(const LazyImage& image, double least);

}  // namespace tilewise
