#pragma once

#include <map>

#include "tilewise/image.hpp"

namespace tilewise {

/// A convolutional network. Like an Image, it is an immutable handle that threads may share.
class [[gnu::visibility("default")]] Model {
 public:
  /// Reads an ONNX file and its description, or a bioimage.io package: a zip, a folder or its YAML.
  static Model load(const std::filesystem::path& path);

  /// Its description, as the JSON that `tilewise info` prints.
  std::string info() const;

  /// The lazy result of the network on the image after `geometry` and `steps`, as if it saw all of
  /// it at once. The model's description stands in for each option that is not given.
  ///
  /// A model with several inputs gets `others` by name, and `image` as the one that is left. All
  /// are matched with that by position, and take the same geometry and steps.
  Image infer(const Image& image, const InferOptions& options = {}, const Geometry& geometry = {},
              const std::vector<Step>& steps = {},
              const std::map<std::string, Image>& others = {}) const;

  /// For tilewise's own use.
  struct [[gnu::visibility("hidden")]] State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewise
