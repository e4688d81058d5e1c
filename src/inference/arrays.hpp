#pragma once

#include "inference/inference.hpp"

// A network's result as an Array: computed on the whole image, or blended from windows.

namespace tilewise {

/// The result as if the model saw all of the inputs at once. Inputs of a size that it cannot take
/// are padded with zeros at the end of each axis, and the output is cropped to match.
ArrayPtr apply_to_whole(Inference& inference);

/// Reserves, in the job's budget, the memory that a model and its graph hold.
void reserve_model(Job& job, const ModelFile& model, const Graph& graph);

/// The result of running the model on one window at a time: their outputs blended, or a pixel for
/// each if they have no spatial axes.
ArrayPtr apply_in_windows(Inference& inference);

}  // namespace tilewise
