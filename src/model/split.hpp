#pragma once

#include "graph/graph.hpp"
#include "model/model_file.hpp"

namespace tilewise {

/// A model that our executor cannot run to its end, in two parts.
struct SplitModel {
  std::shared_ptr<const ModelFile> whole;  ///< It has the front's weights.
  Graph front;
  /// The rest, for ONNX Runtime. Its inputs are the front's outputs, and its path the whole
  /// model's.
  std::shared_ptr<const ModelFile> tail;
};

/// Splits the nodes that an output needs, for 2-D inputs of this size. Returns nothing if the front
/// would have no convolution.
std::optional<SplitModel> split_model(std::shared_ptr<const ModelFile> whole, const Extent& extent,
                                      std::span<const int> channels, const std::string& output);

}  // namespace tilewise
