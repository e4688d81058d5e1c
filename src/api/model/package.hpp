#pragma once

#include "api/model/description.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// A model's ONNX graph, and the description of how to run it.
struct ModelPackage {
  /// Reads an ONNX file, or a bioimage.io package as a zip, a folder or its YAML file.
  static ModelPackage read(const std::filesystem::path& path);
  /// Wraps a graph whose only description is its metadata.
  static ModelPackage of(ModelFile model);
  /// Whether a path has a model's extension, or is the folder of a bioimage.io package.
  static bool is_model_path(const std::filesystem::path& path);

  std::shared_ptr<const ModelFile>
      file;  ///< The model, with any files that were unpacked from a zip.
  ModelDescription description;
};

}  // namespace tilewise
