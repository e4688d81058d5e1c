#pragma once

#include "inference/inference.hpp"

namespace tilewise {

/// The result of running the model on one window at a time: their outputs blended, or a pixel for
/// each if they have no spatial axes.
ArrayPtr apply_in_windows(Inference& inference);

}  // namespace tilewise
