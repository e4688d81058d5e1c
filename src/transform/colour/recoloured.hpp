#pragma once

#include <functional>

#include "array/array.hpp"
#include "image_ops/recolour.hpp"

namespace tilewise {

/// Claims memory, and returns the function that fits an operation once the budget is resolved.
using OpEstimator = std::function<std::function<Recolour::Op()>(Job&)>;

/// The source with `op` applied to its first `colours` channels, as an array that `info` describes.
/// If the source is recoloured too, the two become one pass. A value that is computed from an
/// invalid one gets the marker of `info`, unless that keeps the alpha that made it so.
ArrayPtr recoloured(const ArrayPtr& source, OpEstimator op, int colours, ArrayInfo info);
ArrayPtr recoloured(const ArrayPtr& source, const Recolour::Op& op, int colours, ArrayInfo info);

}  // namespace tilewise
