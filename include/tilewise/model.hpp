#pragma once

#include <map>

#include "tilewise/image.hpp"

namespace tilewise {

/// A convolutional network. Like an Image, it is an immutable handle that threads may share.
class [[gnu::visibility("default")]] Model {
 public:
  /// Reads an ONNX file and its description, or a bioimage.io package: a zip, a folder or its YAML.
  static Model load(const std::filesystem::path& path);

  /// Returns the model's description (its pixel spacing, preprocessing, sliding windows and
  /// postprocessing), as the JSON that `tilewise info --json` prints.
  std::string info() const;

  /// Returns the network's lazy output for the image after `geometry` and `steps`, as if it saw the
  /// whole image at once. The model's description supplies each option that is not given.
  ///
  /// A model with several inputs gets `others` by name, and `image` as the remaining one. The
  /// others are aligned with `image` by their world coordinates, and get the same geometry and
  /// transform steps.
  Image infer(const Image& image, const InferOptions& options = {}, const Geometry& geometry = {},
              const std::vector<Step>& steps = {},
              const std::map<std::string, Image>& others = {}) const;

  /// Runs a detector in overlapping windows, and returns its merged boxes. Of `network`, the
  /// output, normalisation, window, overlap, tissue and precision count.
  Table detect(const Image& image, const DetectOptions& options = {},
               const InferOptions& network = {}, const Resources& resources = {}) const;

  /// \cond
  // These are for tilewise's own use.
  struct [[gnu::visibility("hidden")]] State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }
  /// \endcond

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewise
