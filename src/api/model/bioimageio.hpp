#pragma once

#include <yaml-cpp/yaml.h>

#include "api/model/description.hpp"

namespace tilewise {

/// The YAML file of a bioimage.io model, of format 0.4 or 0.5.
class BioimageioFile {
 public:
  /// Finds the YAML file of a folder, if it has one.
  static std::optional<std::filesystem::path> find_in(const std::filesystem::path& folder);

  /// A file that the YAML refers to.
  struct FileEntry {
    std::string source;
    std::string sha256;  ///< Empty if it is not stated.
  };

  /// `name` is the file's name in error messages.
  BioimageioFile(const std::filesystem::path& path, std::string name);

  /// Returns the ONNX file, and then its external data if it has any. Empty if it has no ONNX
  /// weights.
  std::vector<FileEntry> weights() const;
  /// Fills `description` with what the YAML says about running the model.
  void describe(const ModelFile& model, ModelDescription& description) const;

 private:
  YAML::Node root_;
  std::string name_;
};

}  // namespace tilewise
