#pragma once

#include "inference/inference.hpp"

namespace tilewise {

/// Wider strips save a network far more than a larger cache saves its source.
inline constexpr int kNetworkWeight = 8;
/// Only whole rows of a strip's tissue are left out, so its strips are no wider than this.
inline constexpr Index kWidestTissueStrip = 2048;

/// The result as if the model saw all of the inputs at once. Inputs of a size that it cannot take
/// are padded with zeros at their high ends, and the output is cropped to match.
ArrayPtr apply_to_whole(Inference& inference);

/// Sets aside the memory that a model and its graph hold.
void reserve_model(Job& job, const ModelFile& model, const Graph& graph);

}  // namespace tilewise
