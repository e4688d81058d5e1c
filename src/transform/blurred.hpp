#pragma once

#include "array/array.hpp"
#include "base/affine.hpp"

namespace tilewise {

/// Applies a Gaussian filter that is truncated at four standard deviations, as SciPy's is.
ArrayPtr gaussian_blur(const ArrayPtr& source, const Triple& sigma, Border border);

}  // namespace tilewise
