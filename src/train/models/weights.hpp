#pragma once

#include "base/random.hpp"
#include "model/model_file.hpp"

// Changes to a model's parameters before it is trained.

namespace tilewise {

/// The variance of initial weights, times the layer's fan-in.
inline constexpr double kReluGain = 2;
inline constexpr double kLastLayerGain = 1.0 / 3;

Constant filled(std::vector<Index> shape, float value);
/// Uniform, with a variance of `gain` over `fan_in`.
Constant uniform_init(std::vector<Index> shape, Index fan_in, double gain, RandomKey key);

/// Replaces each Identity of a parameter by a copy. Exporters merge equal parameters that way.
void untie_parameters(ModelFile& model);
/// Puts all dropouts and batch norms in evaluation mode. The config decides which of them train.
void leave_training_mode(ModelFile& model);
/// Initialises the weights of all layers at random, and resets their biases and norms.
void reset_parameters(ModelFile& model, RandomKey key);
/// Gives the last layer random weights for this many outputs. Fails if it is not a convolution or a
/// dense layer.
void replace_head(ModelFile& model, int outputs, RandomKey key);
/// The parameters that may be learnt. Constants that only preprocess the image are not among them.
std::vector<std::string> learnable_parameters(const ModelFile& model);

}  // namespace tilewise
