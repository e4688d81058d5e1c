#pragma once

#include "api/description.hpp"
#include "core/file.hpp"

namespace tilewise {

/// A model's graph, and its description.
struct ModelPackage {
  /// From an ONNX file, or from a bioimage.io package as a zip, a folder or its YAML file.
  static ModelPackage read(const std::filesystem::path& path);
  /// Of a graph that states nothing but in its metadata.
  static ModelPackage of(ModelFile model);
  /// Whether a path is one of those by its name, or as a folder.
  static bool is_named(const std::filesystem::path& path);

  std::shared_ptr<const ModelFile> file;  ///< It keeps what was taken out of a zip.
  ModelDescription description;
};

}  // namespace tilewise
