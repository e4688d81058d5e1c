#pragma once

#include "base/random.hpp"
#include "model/model_file.hpp"

// Changes to a model's parameters before it is trained.

namespace tilewise {

/// The variance of fresh weights, times the layer's fan-in.
inline constexpr double kReluGain = 2;
inline constexpr double kLastLayerGain = 1.0 / 3;

Constant filled(std::vector<Index> shape, float value);
/// Uniform, with a variance of `gain` over `fan_in`.
Constant uniform_init(std::vector<Index> shape, Index fan_in, double gain, RandomKey key);

/// Gives a parameter of its own to each Identity of one. Exporters merge those that are equal.
void untie_parameters(ModelFile& model);
/// Makes a model that was exported in training mode one for inference. The config decides modes.
void leave_training_mode(ModelFile& model);
/// Draws the weights of all layers afresh, and resets their biases and norms.
void reset_parameters(ModelFile& model, RandomKey key);
/// Gives the last layer fresh weights for this many outputs. Fails if it is not a convolution or a
/// dense layer.
void replace_head(ModelFile& model, int outputs, RandomKey key);
/// The parameters that may be learnt. Constants that only prepare the image are not among them.
std::vector<std::string> learnable_parameters(const ModelFile& model);

}  // namespace tilewise
