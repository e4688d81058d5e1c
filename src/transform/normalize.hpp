#pragma once

#include "core/array.hpp"

namespace tilewise {

/// The source as float32, scaled by `normalization`, less `mean`, over `deviation`. Those two have
/// no value, one, or one for each channel. Statistics come from the whole source, whichever part is
/// read, and are measured once.
ArrayPtr normalize(ArrayPtr source, const Normalization& normalization,
                   const std::vector<double>& mean, const std::vector<double>& deviation);

}  // namespace tilewise
