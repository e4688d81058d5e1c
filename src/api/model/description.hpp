#pragma once

#include "inference/inference.hpp"
#include "tilewise/step.hpp"

namespace tilewise {

/// All that a model's author says of how to run it. ONNX metadata and bioimage.io packages both
/// fill it, and options override it. A part that is not stated is empty.
struct ModelDescription {
  struct Input {
    std::string name;  ///< The name by which preprocessing steps refer to it.
    /// A letter for each axis of the tensor: c, z, y, x, or b for a length of 1.
    std::string axes;
    std::vector<Step> steps;
    std::optional<Inference::Scaling> scaling;  ///< The normalisation, applied after `steps`.
    std::optional<DType> dtype;                 ///< The type of the pixels that it was trained on.
    /// Why its preprocessing is unsupported, or empty. Such an input needs --normalize.
    std::string problem;
  };
  struct Output {
    std::string name;
    std::vector<Step> steps;
    std::vector<std::string> classes;
    std::string problem;  ///< Why its postprocessing is unsupported, or empty.
  };

  std::string file;           ///< The file that states the description.
  std::vector<Input> inputs;  ///< Inputs and outputs are in the ONNX file's order.
  std::vector<Output> outputs;

  // Per-axis values go x, y, z, after the image is reoriented to `orientation`, such as "RAS".
  std::string orientation;
  std::vector<double> mpp;  ///< The pixel spacing that the model expects, in micrometres per pixel.
  std::vector<double> scale;
  std::vector<Index> size;  ///< The intended input size, for dynamic dimensions.
  InferOptions windows;     ///< Only `window`, `whole`, `overlap` and `blend` are set.

  std::optional<Step> objects;  ///< The method that turns its output into instance labels.

  std::vector<std::filesystem::path> sources;
};

/// Reads the ONNX metadata keys that begin with "tilewise.".
void read_metadata(const ModelFile& model, ModelDescription& description);
/// Whether the ONNX metadata has a "tilewise." key other than the version and the class names.
bool has_own_description(const ModelFile& model);

/// Whether a preprocessing step is a normalisation, which --normalize replaces.
bool normalises(const Step& step);

/// Fails unless `axes`, such as "bcyx", is a valid axis order for an input of this shape.
void check_model_axes(std::string_view axes, std::span<const Index> shape);

}  // namespace tilewise
