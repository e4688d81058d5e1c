#pragma once

#include "api/option_table.hpp"
#include "graph/model.hpp"

namespace tilewise {

/// The normalisation and the spacing that a model was trained with, and the names of its classes.
struct ModelDefaults {
  Settings settings;
  /// Why the normalisation cannot be followed, if so. It matters only to callers who give none.
  std::string problem;
};

/// From the model's metadata if that has any, else from a `bioimageio.yaml` or `rdf.yaml` that lies
/// beside `path` and names it.
ModelDefaults read_defaults(const ModelFile& model, const std::filesystem::path& path);

}  // namespace tilewise
