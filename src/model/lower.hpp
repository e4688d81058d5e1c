#pragma once

#include <set>
#include <span>

#include "graph/graph.hpp"
#include "model/model_file.hpp"

namespace tilewise {

/// How a model is lowered, that is, converted to a Graph, for training.
struct TrainingMode {
  std::set<std::string> parameters;  ///< The parameters that get gradients.
  /// The batch norms and dropouts that are in training mode, by their first outputs.
  std::set<std::string> training;
  std::uint64_t seed = 0;  ///< The seed of the dropouts.
  int batch = 1;           ///< The batch size that the model's Shape nodes report.
  Index first_sample = 0;  ///< Dropouts number the samples from this.
};

/// Names a node upstream of these outputs whose operator tilewise lacks, if there is one.
std::optional<std::string> unknown_operator(const ModelFile& model,
                                            std::span<const std::string> outputs);

/// Fails unless one of the model's inputs takes an image of this kind. Returns whether it has the
/// channels last.
bool check_input(const ModelFile& model, size_t input, int rank, int channels);

/// The channels that the file gives an input. 0 if that dimension is dynamic.
int stated_channels(const ModelFile& model, size_t input, int rank);
/// The size that the file gives its first input, if it fixes one.
std::optional<Extent> exported_extent(const ModelFile& model, int rank, int channels);

/// Returns the images that our executor can compute, of those that an output needs. See
/// `Lowering::find_images`. There are none if the model cannot take this size as it is.
std::set<std::string> images_that_lower(const ModelFile& model, int rank, const Extent& extent,
                                        std::span<const int> channels, const std::string& output);

/// The model's graph for inputs of this size, with a count of channels for each. If the model
/// cannot take the size, the graph's inputs have the smallest larger size that it can. It has the
/// outputs that are named, or else all.
Graph lower(const ModelFile& model, int rank, const Extent& extent, std::span<const int> channels,
            std::span<const std::string> outputs = {}, const TrainingMode* training_mode = nullptr);

}  // namespace tilewise
