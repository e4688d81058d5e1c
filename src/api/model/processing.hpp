#pragma once

#include "api/model/description.hpp"

// Combines the model's description and the user's options into one preprocessing and one
// postprocessing, so that nothing is applied twice.

namespace tilewise {

struct Preprocessing {
  /// Resolves the preprocessing of `image` for one input. `file` names the description in errors.
  Preprocessing(const std::string& file, const ModelDescription::Input& stated,
                const ModelFile::Input& tensor, const InferOptions& options,
                const LazyImage& image);

  std::vector<Step> steps;
  Inference::Scaling scaling;
  std::optional<Error> refusal;  ///< An error to throw on running, but not on planning.
};

/// Returns the postprocessing steps of the selected outputs. A leading sigmoid or softmax moves
/// into `inference.options`, to run with the network. So does a final threshold or argmax, if no
/// other postprocessing step remains.
std::vector<Step> resolve_postprocessing(const ModelDescription& description, Inference& inference);

/// The model's inputs before any preprocessing, by the description's names.
using References = std::map<std::string, LazyImage>;

/// Applies pre- or postprocessing steps. As in bioimageio.core, an operation takes its statistics
/// from `original`, or from the input that it names. With `by_plane`, they are per z-plane.
LazyImage apply_processing(std::span<const Step> steps, LazyImage lazy_image,
                           const References& references, const LazyImage* original, bool by_plane);

}  // namespace tilewise
