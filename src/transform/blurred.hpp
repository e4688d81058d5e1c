#pragma once

#include "core/affine.hpp"
#include "core/array.hpp"

namespace tilewise {

/// The source under a Gaussian filter that is cut off at four deviations, as SciPy's is.
ArrayPtr gaussian_blur(ArrayPtr source, const Triple& sigma, Border border);

}  // namespace tilewise
