#pragma once

#include "array/memory_array.hpp"
#include "graph/autodiff/gradient.hpp"
#include "train/execution/graph_runner.hpp"

namespace tilewise {

/// The forward and backward pass of a network whose loss is computed elsewhere, as an autograd
/// function. Between them it keeps only the parameters and the whole-image statistics. Each pass
/// runs as a `Job` of its own.
class Tape {
 public:
  /// The images are float32, and of one shape. Fails if a trainable parameter has no gradient.
  Tape(ModelFile model, const TrainingMode& training_mode, std::vector<ArrayPtr> images,
       std::optional<OwnedMask> mask);

  /// Names the batch norms and dropouts that were in training mode when the model was exported.
  static std::set<std::string> nodes_in_training(const ModelFile& model);

  const Graph::Node& output() const { return graph_.nodes[graph_.outputs.front()]; }
  const std::vector<Dim>& output_axes() const { return graph_.output_axes.front(); }

  /// Writes each image's output.
  Report forward(std::span<const StridedPixels> outputs, Schedules& schedules,
                 const Resources& resources);
  /// Known after `forward`.
  const std::vector<BatchMoments>& moments() const { return moments_; }

  /// Takes the gradient of each output. Adds to the parameters' gradients, and writes those of the
  /// images unless `image_gradients` is empty.
  Report backward(std::span<const StridedPixels> output_gradients, const GradientOf& gradient_of,
                  std::span<const StridedPixels> image_gradients, Schedules& schedules,
                  const Resources& resources) const;

 private:
  /// `inputs` has each sample's array for the graph's first inputs, or none for an input whose
  /// values are in `known`.
  Report run(const Graph& graph, const std::vector<std::vector<ArrayPtr>>& inputs,
             GlobalValues known, std::span<const StridedPixels> outputs, Schedules& schedules,
             const Resources& resources, const std::function<void(const Session&)>& read) const;
  int batch() const { return static_cast<int>(images_.size()); }

  ModelFile model_;
  std::vector<ArrayPtr> images_;
  std::optional<OwnedMask> mask_;
  Graph graph_;
  GlobalValues statistics_;
  std::vector<BatchMoments> moments_;
};

}  // namespace tilewise
